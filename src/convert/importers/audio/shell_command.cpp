#include <sys/wait.h>

#include <cstdio>

#include "corpus.hpp"

namespace dtrain::convert {
namespace {

constexpr size_t kLargestOutput = size_t{1} << 31;

struct ClosePipe {
  void operator()(FILE* pipe) const { pclose(pipe); }
};

}  // namespace

std::string run_shell_command(const std::string& command, const fs::path& folder) {
  const std::string script = fmt::format("exec </dev/null; cd {} || exit\n{}",
                                         shell_quote(fs::absolute(folder / ".").string()), command);
  // NOLINTNEXTLINE(bugprone-command-processor): the user asked for a shell, with --allow-commands.
  std::unique_ptr<FILE, ClosePipe> pipe(popen(script.c_str(), "re"));
  if (!pipe) throw Error("cannot start the command {}: {}.", excerpt(command), errno_message());
  std::string output;
  std::string block(size_t{1} << 16, '\0');
  while (const size_t got = std::fread(block.data(), 1, block.size(), pipe.get())) {
    if (output.size() + got > kLargestOutput) {
      throw InputError("the command {} writes more than the limit of 2 GiB. Save its audio as a file.",
                       excerpt(command));
    }
    output.append(block, 0, got);
  }
  const int status = pclose(pipe.release());
  if (status != 0) {
    throw InputError(
        "the command {} failed with status {}. Check that its programs are on PATH, and that its paths hold "
        "from --root or else from here.",
        excerpt(command), WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status));
  }
  return output;
}

}  // namespace dtrain::convert
