// The gradgraph command's arguments.

#include <absl/strings/numbers.h>

#include <CLI/CLI.hpp>

#include <iostream>

#include "cli/commands.h"
#include "graph/printing.h"
#include "training/fit/fit_options.h"

namespace {

namespace cli = gradgraph::cli;

class Parser {
 public:
  Parser() {
    app_.require_subcommand(1);
    app_.set_version_flag("--version", GRADGRAPH_VERSION);
    app_.failure_message([](const CLI::App* app, const CLI::Error& error) {
      const bool is_unknown = app->get_subcommands().empty() && !app->remaining().empty();
      const std::string reason =
          is_unknown ? "'" + app->remaining()[0] + "' is not a subcommand" : error.what();
      return "gradgraph: " + gradgraph::printable(reason) + "; see --help\n";
    });
    app_.footer(
        "A MODEL is .gg, .txtpb, .onnx or .pb (a frozen TensorFlow graph). An array FILE is "
        ".npy, .npz[:ARRAY], .csv[:COLUMNS] or .tsv[:COLUMNS]. NAME= may be left out where the "
        "model has only one input or output.\n\n"
        "Examples:\n  gradgraph inspect model.onnx\n  gradgraph run model.onnx --input x=x.npy "
        "--output y=y.npy\n  gradgraph run model.onnx --input x=data.csv:age,height..weight "
        "--output y=y.csv\n  gradgraph train --help");

    CLI::App& run = add_input_options(
        add("run", cli::run, "Compute values", "model.onnx --input x=x.npy --output logits=y.npy"));
    add_list(run, "--output", arguments_.outputs,
             "Any named value. Without one, the model's outputs are printed");
    run.add_option("--batch-size", arguments_.batch_size,
                   "Run this many examples at a time, to save memory")
        ->check(CLI::PositiveNumber);

    CLI::App& grad =
        add_loss_options(add("grad", cli::grad, "Compute gradients of the sum of a value",
                             "model.gg --loss loss --input x=x.npy --wrt w=dw.npy"));
    add_list(grad, "--wrt", arguments_.outputs,
             "Any named value. Without one, the parameters' gradients are printed");

    CLI::App& train = add_optimizer_options(add_loss_options(
        add("train", cli::train,
            "Train, continuing from the state in the model. Ctrl-C saves and exits",
            "model.gg --loss loss --input x=x.npy --input y=y.npy --epochs 5 --save trained.gg")));
    train.add_option("--epochs", arguments_.epochs, "Number of additional epochs")
        ->check(CLI::NonNegativeNumber)
        ->capture_default_str();
    train.add_option("--batch-size", arguments_.batch_size, "Examples in each step")
        ->check(CLI::PositiveNumber)
        ->default_str(std::to_string(gradgraph::FitOptions{}.batch_size));
    train
        .add_option("--save", arguments_.destination,
                    "Output path: .gg or .txtpb, which keep the optimizer; .onnx; .safetensors; "
                    "or DIRECTORY/ for the adapters in PEFT's layout")
        ->required()
        ->type_name("OUT");
    train.add_option("--seed", arguments_.seed, "For the order of the examples and for dropout")
        ->check(CLI::NonNegativeNumber);
    train.add_flag("--distributed", arguments_.distributed,
                   "Split each batch among the ranks of mpirun");

    CLI::App& bench = add_optimizer_options(add_loss_options(
        add("bench", cli::bench, "Time the model's outputs, or with a loss a training step",
            "model.onnx --input x=x.npy --json")));
    bench.parse_complete_callback([this, &bench] {
      if (bench.count("--optimizer") > 0 && !arguments_.has_loss())
        throw CLI::RequiresError("--optimizer", "--loss, --labels or --targets");
    });
    bench.add_flag("--json", arguments_.json, "Print step_us and first_step_ms as JSON");
    bench.add_flag("--profile", arguments_.plan, "Also print each step's time, to standard error");

    add_loss_options(add("check", cli::check, "Compare gradients with finite differences in f64",
                         "model.gg --loss loss --input x=x.npy"))
        .add_option("--elements", arguments_.elements,
                    "Maximum number of elements to compare per variable. The default is lower in "
                    "deep models")
        ->check(CLI::PositiveNumber);

    CLI::App& convert =
        add_mode_option(add("convert", cli::convert, "Write a model in another format",
                            "model.gg model.onnx --keep logits"));
    convert
        .add_option("OUT", arguments_.destination,
                    ".gg, .txtpb, .onnx, .safetensors, or DIRECTORY/ for the adapters in PEFT's "
                    "layout")
        ->required();
    convert.add_flag("--merge-lora", arguments_.merge_lora,
                     "Add the adapters to the weights, as .onnx and .safetensors always do");
    add_list(convert, "--keep", arguments_.kept_outputs, "Keep only what this value needs")
        ->type_name("NAME");

    CLI::App& inspect = add_input_options(add("inspect", cli::inspect, "Describe a model",
                                              "model.onnx --dot | dot -Tsvg > model.svg"));
    inspect
        .add_flag("--plan", arguments_.plan,
                  "The steps of a run. Without inputs, each dynamic size is 1")
        ->excludes(inspect.add_flag("--dot", arguments_.dot, "The graph, for Graphviz"));

    for (CLI::App* command : {&run, &grad, &train, &bench, &inspect}) add_device_options(*command);

    add("ops", cli::ops, "List the ops that can be called by name", "--json")
        .add_flag("--json", arguments_.json, "A list with one object for each op");
  }

  int run(int argc, char** argv) {
    CLI11_PARSE(app_, argc, argv);
    arguments_.argv = argv;
    return command_(arguments_);
  }

 private:
  using Command = int (*)(const cli::Arguments&);

  CLI::App& add(const std::string& name, Command command, const std::string& description,
                const std::string& example) {
    CLI::App& subcommand = *app_.add_subcommand(name, description);
    subcommand.footer("Example:\n  gradgraph " + name + " " + example)->callback([this, command] {
      command_ = command;
    });
    if (command != cli::ops) add_model_options(subcommand);
    return subcommand;
  }

  void add_model_options(CLI::App& command) {
    command.add_option("MODEL", arguments_.model, ".gg, .txtpb, .onnx or .pb")->required();
    CLI::Option* const weights =
        add_path(command, "--weights", arguments_.weights,
                 "Load the parameters from a .safetensors file or a directory of shards")
            ->type_name("FILE");
    add_globs(command, "--allow-missing", arguments_.allow_missing,
              "These parameters keep their values if --weights lacks them")
        ->needs(weights);
    add_globs(command, "--allow-unexpected", arguments_.allow_unexpected,
              "Ignore these tensors of --weights if the model lacks them")
        ->needs(weights);
    add_path(command, "--adapter", arguments_.adapter, "Add LoRA adapters in PEFT's layout")
        ->type_name("DIRECTORY");
    add_list(command, "--weights-prefix", arguments_.weight_prefixes,
             "--weights and --adapter may have STORED in place of a name's PREFIX")
        ->type_name("PREFIX=STORED")
        ->check([](const std::string& text) {
          return text.find('=') == std::string::npos ? "expected PREFIX=STORED, got '" + text + "'"
                                                     : "";
        });
  }

  static CLI::Option* add_list(CLI::App& command, const std::string& name,
                               std::vector<std::string>& values, const std::string& description) {
    return command.add_option(name, values, description)
        ->allow_extra_args(false)
        ->type_name("NAME=FILE");
  }

  /// CLI11 would take an empty path, as from an unset shell variable, for an absent option.
  static CLI::Option* add_path(CLI::App& command, const std::string& name,
                               std::optional<std::string>& path, const std::string& description) {
    return command.add_option(name, path, description)->check([](const std::string& text) {
      return text.empty() ? "the path is empty" : "";
    });
  }

  static CLI::Option* add_globs(CLI::App& command, const std::string& name,
                                std::vector<std::string>& globs, const std::string& description) {
    return add_list(command, name, globs, description)->type_name("GLOB");
  }

  void add_device_options(CLI::App& command) {
    const auto parse_device = [this](const std::string& text) {
      int index = 0;
      if (text == "cuda") {
        arguments_.executor.device = gradgraph::Device::cuda();
      } else if (text.starts_with("cuda:") && absl::SimpleAtoi(text.substr(5), &index)) {
        arguments_.executor.device = gradgraph::Device::cuda(index);
      } else if (text != "cpu") {
        throw CLI::ValidationError("--device",
                                   "expected cpu, cuda or cuda:INDEX, got '" + text + "'");
      }
    };
    command.add_option_function<std::string>("--device", parse_device, "cpu, cuda or cuda:INDEX")
        ->default_str("cpu");
    command.add_flag("--mixed-precision", arguments_.executor.mixed_precision,
                     "Let matmuls and convolutions round their operands to bf16");
  }

  void add_csv_options(CLI::App& command) {
    gradgraph::CsvFormat& format = arguments_.csv_format;
    const auto add_character = [&](const std::string& name, std::optional<char>& character,
                                   const std::string& description) {
      const auto parse = [name, &character](const std::string& text) {
        if (text.size() != 1 && text != "\\t")
          throw CLI::ValidationError(name, "expected one character, got '" + text + "'");
        character = text.size() == 1 ? text[0] : '\t';
      };
      return command.add_option_function<std::string>(name, parse, description)->type_name("CHAR");
    };
    for (CLI::Option* option :
         {add_character("--csv-delimiter", format.delimiter, "Between cells. A tab is \\t"),
          add_character("--csv-decimal-separator", format.decimal_separator,
                        "'.' or ','. The other may then separate thousands"),
          command.add_option("--csv-has-header", format.has_header, "true or false"),
          command.add_option("--csv-skip-rows", format.skip_rows, "Rows to ignore at the start"),
          command.add_option("--csv-has-totals-row", format.has_totals_row,
                             "true to ignore a last row with the label Total, or false")})
      option->group("CSV options, for input files where detection is ambiguous");
  }

  CLI::App& add_input_options(CLI::App& command) {
    add_list(command, "--input", arguments_.inputs,
             "An array for one of the model's inputs: .npy, .npz[:ARRAY], .csv[:COLUMNS] or "
             ".tsv[:COLUMNS]. COLUMNS are names, positions and ranges, such as age,#3..#5");
    add_csv_options(command);
    return command;
  }

  CLI::App& add_loss_options(CLI::App& command) {
    command
        .add_option("--loss", arguments_.loss, "A named value, which is summed if it is no scalar")
        ->type_name("NAME");
    add_list(command, "--labels", arguments_.labels,
             "Add to the loss the cross-entropy of these logits and classes");
    add_list(command, "--targets", arguments_.targets,
             "Add to the loss the mean squared error of this value and array");
    return add_input_options(command);
  }

  CLI::App& add_mode_option(CLI::App& command) {
    command.add_flag(
        "--follow-run-mode", arguments_.follow_run_mode,
        "Let an imported batch norm or dropout train, whatever mode it was exported in");
    return command;
  }

  CLI::App& add_optimizer_options(CLI::App& command) {
    command
        .add_option("--optimizer", arguments_.optimizer,
                    "It continues a saved run with the same optimizer, loss and parameters")
        ->capture_default_str()
        ->transform(CLI::IsMember(cli::get_optimizer_names(), CLI::ignore_case));
    command.add_option("--learning-rate", arguments_.learning_rate,
                       "The default is the optimizer's");
    add_globs(command, "--parameters", arguments_.parameter_globs,
              "Train only the parameters whose names match, besides those of --lora and --adapter");
    add_globs(command, "--freeze", arguments_.freeze_globs, "Freeze the weights whose names match");
    add_globs(command, "--unfreeze", arguments_.unfreeze_globs,
              "Then unfreeze the weights whose names match");
    CLI::Option* const lora =
        add_globs(command, "--lora", arguments_.lora_globs,
                  "Add LoRA adapters to the weights whose names match, and freeze all weights");
    command.add_option("--lora-rank", arguments_.lora.rank, "The rank of each adapter")
        ->check(CLI::PositiveNumber)
        ->capture_default_str()
        ->needs(lora);
    command
        .add_option("--lora-alpha", arguments_.lora.alpha,
                    "Adapters are scaled by alpha / rank. The default is the rank")
        ->check(CLI::PositiveNumber)
        ->needs(lora);
    return add_mode_option(command);
  }

  CLI::App app_{"Runs, differentiates, trains and converts graphs.", "gradgraph"};
  cli::Arguments arguments_;
  Command command_ = nullptr;
};

}  // namespace

int main(int argc, char** argv) try {
  const int status = Parser().run(argc, argv);
  if (std::cout.flush() && std::fflush(stdout) == 0) return status;
  std::cerr << "gradgraph: cannot write the results\n";
  return 1;
} catch (const std::exception& error) {
  std::cerr << "gradgraph: " << gradgraph::printable(error.what()) << '\n';
  return 1;
}
