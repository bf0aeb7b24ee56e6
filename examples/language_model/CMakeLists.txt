find_package(CLI11 2 CONFIG REQUIRED)
find_package(ICU REQUIRED COMPONENTS i18n uc)

# The tests link these too.
add_library(language_model_parts STATIC
  byte_pair_encoder.cc config.cc files.cc finetune.cc generate.cc gpt2.cc llama.cc model.cc tokenizer.cc)
target_link_libraries(language_model_parts
  PUBLIC gradgraph::gradgraph nlohmann_json::nlohmann_json PRIVATE ICU::i18n ICU::uc)
# The time goes into the library's kernels.
target_compile_options(language_model_parts PUBLIC $<$<CONFIG:Release>:-O1>)

add_executable(language_model main.cc)
target_link_libraries(language_model PRIVATE language_model_parts CLI11::CLI11)
