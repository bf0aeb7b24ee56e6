find_package(CLI11 2 CONFIG REQUIRED)
find_package(libjpeg-turbo 3 CONFIG REQUIRED)
find_path(EXIF_INCLUDE_DIRECTORY libexif/exif-data.h REQUIRED)
find_library(EXIF_LIBRARY exif REQUIRED)

# The tests link these too.
add_library(image_classifier_parts STATIC finetune.cc image_directory.cc jpeg.cc)
target_include_directories(image_classifier_parts SYSTEM PRIVATE ${EXIF_INCLUDE_DIRECTORY})
target_link_libraries(image_classifier_parts
  PUBLIC gradgraph::gradgraph gradgraph::onnx PRIVATE libjpeg-turbo::turbojpeg ${EXIF_LIBRARY})

add_executable(image_classifier main.cc)
target_link_libraries(image_classifier PRIVATE image_classifier_parts CLI11::CLI11)
# The time goes into the libraries.
target_compile_options(image_classifier_parts PUBLIC $<$<CONFIG:Release>:-O1>)
