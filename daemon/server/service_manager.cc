#include "daemon/server/service_manager.h"

#include <fcntl.h>
#include <spdlog/pattern_formatter.h>
#include <spdlog/sinks/stdout_sinks.h>
#include <spdlog/spdlog.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <systemd/sd-daemon.h>

#include <algorithm>
#include <filesystem>
#include <memory>
#include <string_view>

namespace opkiln {
namespace {

class SyslogPriority : public spdlog::custom_flag_formatter {
 public:
  void format(const spdlog::details::log_msg& message, const std::tm& /*time*/,
              spdlog::memory_buf_t& line) override {
    const std::string_view prefix = message.level >= spdlog::level::err    ? SD_ERR
                                    : message.level == spdlog::level::warn ? SD_WARNING
                                                                           : SD_INFO;
    line.append(prefix.begin(), prefix.end());
  }
  std::unique_ptr<custom_flag_formatter> clone() const override {
    return std::make_unique<SyslogPriority>();
  }
};

}  // namespace

ServiceManager::ServiceManager()
    : watchdog_(sd_watchdog_enabled(/*unset_environment=*/1, nullptr) > 0) {
  const int count = sd_listen_fds(/*unset_environment=*/1);
  for (int fd = SD_LISTEN_FDS_START; fd < SD_LISTEN_FDS_START + count; ++fd) {
    // There is no peer to check on any other kind.
    if (sd_is_socket_unix(fd, SOCK_STREAM, /*listening=*/1, nullptr, 0) <= 0) continue;
    fcntl(fd, F_SETFL, O_NONBLOCK);
    sockets_.emplace_back(fd);
    sockaddr_un address{};
    socklen_t size = sizeof(address) - 1;
    getsockname(fd, reinterpret_cast<sockaddr*>(&address), &size);
    paths_.emplace_back(address.sun_path);
  }
  present_ = count > 0 || std::getenv("NOTIFY_SOCKET") != nullptr;
}

bool ServiceManager::Listens(const std::string& path) const {
  const auto folder = [](const std::string& of) { return std::filesystem::path(of).parent_path(); };
  return std::ranges::any_of(paths_, [&](const std::string& own) {
    std::error_code ignored;
    return own.ends_with("/socket") &&
           std::filesystem::equivalent(folder(own), folder(path), ignored);
  });
}

void ServiceManager::Ready() { sd_notify(0, "READY=1"); }

void ServiceManager::Stopping() { sd_notify(0, "STOPPING=1"); }

void ServiceManager::StillAlive() const {
  if (watchdog_) sd_notify(0, "WATCHDOG=1");
}

void SetUpLog() {
  spdlog::set_default_logger(spdlog::stderr_logger_mt("opkilnd"));
  struct stat errors{};
  fstat(STDERR_FILENO, &errors);
  const char* journal = std::getenv("JOURNAL_STREAM");
  const bool to_journal = journal != nullptr && journal == std::to_string(errors.st_dev) + ":" +
                                                               std::to_string(errors.st_ino);
  auto formatter = std::make_unique<spdlog::pattern_formatter>();
  formatter->add_flag<SyslogPriority>('*').set_pattern(to_journal ? "%*%v" : "%Y-%m-%d %T %l: %v");
  spdlog::set_formatter(std::move(formatter));
}

}  // namespace opkiln
