#include "cli/supervisor.h"

#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <system_error>

#include "base/fail.h"

namespace gradgraph::cli {
namespace {

/// `signals` must be blocked.
[[noreturn]] void supervise_child(pid_t child, const sigset_t& signals) {
  int status = 0;
  while (::waitpid(child, &status, WNOHANG) == 0) {
    const int number = ::sigwaitinfo(&signals, nullptr);
    if (number == SIGTERM) ::setpgid(child, child);
    if (number > 0 && number != SIGCHLD) ::kill(child, number);
  }
  ::_exit(WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status));
}

}  // namespace

void fork_under_supervisor() {
  sigset_t signals;
  sigset_t previous_mask;
  ::sigemptyset(&signals);
  for (const int number : {SIGCHLD, SIGHUP, SIGINT, SIGTERM, SIGUSR1, SIGXCPU})
    ::sigaddset(&signals, number);
  ::pthread_sigmask(SIG_BLOCK, &signals, &previous_mask);
  const pid_t parent = ::getpid();
  const pid_t child = ::fork();
  if (child < 0) fail(ErrorCode::io, "cannot fork: ", std::generic_category().message(errno));
  if (child > 0) supervise_child(child, signals);
  ::prctl(PR_SET_PDEATHSIG, SIGTERM);
  if (::getppid() != parent) std::raise(SIGTERM);
  ::pthread_sigmask(SIG_SETMASK, &previous_mask, nullptr);
}

}  // namespace gradgraph::cli
