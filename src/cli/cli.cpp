#include "cli/cli.h"

#include <CLI/CLI.hpp>
#include <algorithm>
#include <map>

#include "cli/command.h"
#include "cli/terminal.h"
#include "core/platform/temporary.h"
#include "ferrule/version.h"

namespace ferrule::cli {
namespace {

constexpr int kCheckFailed = 1;
constexpr int kBadInput = 2;

struct Command {
  std::string summary;
  CommandRegistration::Prepare prepare;
};

std::map<std::string, Command>& commands() {
  static std::map<std::string, Command> by_name;
  return by_name;
}

CLI::Option* add_value(CLI::App& app, const Option& option, bool* flag) {
  return app.add_flag(option.name, *flag, option.help);
}

CLI::Option* add_value(CLI::App& app, const Option& option, const Option::EachWord& each) {
  return app.add_option(option.name)->description(option.help)->take_all()->each(each);
}

CLI::Option* add_value(CLI::App& app, const Option& option, Words* words) {
  CLI::Option* added = app.add_option(option.name, *words, option.help);
  // A named list takes one word each time that it is given, so that it never swallows the model.
  if (added->nonpositional()) added->allow_extra_args(false);
  if (option.comma_separated) added->delimiter(',');
  if (option.single) added->expected(1);
  return added;
}

template <class T>
CLI::Option* add_value(CLI::App& app, const Option& option, T* value) {
  CLI::Option* added = app.add_option(option.name, *value, option.help);
  if constexpr (std::is_arithmetic_v<T>) {
    if (option.range) {
      added->check(
          CLI::Range(static_cast<T>(option.range->first), static_cast<T>(option.range->second)));
    }
  }
  return added;
}

void add_command(CLI::App& app, const std::string& name, const Command& command) {
  CLI::App* parser = app.add_subcommand(name, command.summary);
  Options options;
  parser->callback(command.prepare(options));
  for (const Option& option : options) {
    CLI::Option* added = std::visit(
        [&](const auto& value) { return add_value(*parser, option, value); }, option.value);
    added->required(option.required);
    if (!option.form.empty()) added->type_name(option.form);
    if (!option.excludes.empty()) added->excludes(option.excludes);
  }
}

}  // namespace

void CommandRegistration::add(const char* name, const char* summary, Prepare prepare) {
  commands()[name] = {summary, std::move(prepare)};
}

int main(std::vector<std::string> words) {
  remove_temporaries_on_signals();
  CLI::App app("Runs trained vision models, fast and right.", "ferrule");
  app.set_version_flag("--version", std::string("ferrule ") + version());
  app.require_subcommand(0, 1);
  for (const auto& [name, command] : commands()) add_command(app, name, command);
  try {
    std::reverse(words.begin(), words.end());
    app.parse(words);
    if (!app.get_subcommands().empty()) return 0;
    print_note(app.help());
  } catch (const CLI::ParseError& error) {
    if (error.get_exit_code() == 0) return app.exit(error);
    print_note(std::string("error: ") + error.what() + "\nhint: run with --help for the usage");
  } catch (const CheckFailed&) {
    return kCheckFailed;
  } catch (const std::exception& error) {
    print_note(std::string("error: ") + error.what());
  }
  return kBadInput;
}

}  // namespace ferrule::cli
