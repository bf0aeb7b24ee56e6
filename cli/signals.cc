#include "cli/signals.h"

#include <atomic>
#include <chrono>
#include <csignal>
#include <optional>

#include "cli/pending_save.h"

namespace gradgraph::cli {
namespace {

std::atomic<int> received_signal = 0;
std::atomic<bool> is_terminating = false;

void record_signal(int number) {
  int none = 0;
  received_signal.compare_exchange_strong(none, number);
  if (number == SIGTERM) is_terminating = true;
}

/// A second request from the user ends the process at once.
void record_signal_once(int number) {
  record_signal(number);
  std::signal(number, SIG_DFL);
}

}  // namespace

void install_signal_handlers(bool is_distributed) {
  // A rank may get one request several times: from mpirun, a scheduler and its supervisor.
  for (const int number : {SIGINT, SIGTERM})
    std::signal(number, is_distributed ? record_signal : record_signal_once);
  std::signal(SIGXCPU, record_signal);
  // A process that ignores these, as under nohup, is meant to continue.
  for (const int number : {SIGHUP, SIGPIPE}) {
    if (std::signal(number, record_signal) == SIG_IGN) std::signal(number, SIG_IGN);
  }
  // mpirun forwards this signal and waits, whereas it follows the others with SIGKILL.
  if (is_distributed) std::signal(SIGUSR1, record_signal);
}

int get_received_signal() { return received_signal; }

TerminationWatcher::TerminationWatcher(Ranks& ranks, const std::filesystem::path& destination)
    : thread_([this, &ranks, destination](const std::stop_token& stop_token) {
        std::optional<PendingSave> pending_save;
        while (!stop_token.stop_requested()) {
          std::this_thread::sleep_for(std::chrono::milliseconds(10));
          if (!is_terminating || stop_source_.stop_requested()) continue;
          if (ranks.rank() == 0) pending_save.emplace(destination);
          ranks.interrupt();
          stop_source_.request_stop();
        }
      }) {}

}  // namespace gradgraph::cli
