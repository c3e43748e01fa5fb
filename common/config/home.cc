#include "common/config/home.h"

#include <fcntl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <sys/un.h>
#include <sys/utsname.h>

#include <algorithm>
#include <filesystem>

#include "common/base/files.h"
#include "common/config/ownership.h"

namespace opkiln {
namespace {

constexpr std::string_view kTemporary = "opkiln-temporary-";

// Checks that the folder can be a home, and returns its real path, which no other user can
// redirect.
Result<std::string> CheckHome(const std::string& named, bool follow_link) {
  TRY(CheckPrivate(named, follow_link));
  std::error_code error;
  std::string folder = std::filesystem::canonical(named, error);
  if (error) return FailErrno(named, error.value());
  if (folder != named) TRY(CheckPrivate(folder, /*follow_link=*/false));
  TRY(CheckFoldersAbove(folder));
  struct statvfs mount{};
  if (statvfs(folder.c_str(), &mount) != 0) return FailErrno(folder);
  if ((mount.f_flag & ST_NOEXEC) != 0) {
    return Fail(Code::kInvalid, folder + " is mounted noexec, so no library there can be loaded");
  }
  if (access(folder.c_str(), W_OK) != 0) return FailErrno("cannot write to " + folder);
  return folder;
}

// Whether the folder is absent, or has only names that opkiln would put there. An empty folder
// counts as opkiln's only if it is private.
bool IsFreeOrOurs(const std::string& folder, const Strings& names, const auto& is_our_name) {
  struct stat info{};
  if (lstat(folder.c_str(), &info) != 0) return true;
  return S_ISDIR(info.st_mode) && std::ranges::all_of(names, is_our_name) &&
         (!names.empty() || (info.st_mode & (S_IRWXG | S_IRWXO)) == 0);
}

bool IsFreeOrAnInstance(const std::string& folder) {
  const auto has = [&](std::string_view name) {
    return access(Absolute(name, folder).c_str(), F_OK) == 0;
  };
  if (has("format") && has("lock")) return true;
  // A cleaner of old files may have removed any of an instance's files, so two of them are enough.
  const Strings names = ListFolder(folder);
  const auto marks =
      std::ranges::count_if(Split("format lock start.lock history.db", " "),
                            [&](auto name) { return std::ranges::contains(names, name); });
  return marks >= 2 || IsFreeOrOurs(folder, names, [](const std::string& name) {
           return std::ranges::contains(Split("start.lock lock socket daemon.log", " "), name);
         });
}

// A socket's address holds 107 bytes, so a longer path goes through its folder.
class SocketAddress {
 public:
  explicit SocketAddress(std::string path) {
    if (path.size() >= sizeof(address_.sun_path)) {
      folder_ = Fd(open(std::string(DirName(path)).c_str(), O_PATH | O_CLOEXEC));
      path = "/proc/self/fd/" + std::to_string(folder_.get()) + "/" + std::string(BaseName(path));
    }
    address_.sun_family = AF_UNIX;
    path.copy(address_.sun_path, sizeof(address_.sun_path) - 1);
  }
  const sockaddr* get() const { return reinterpret_cast<const sockaddr*>(&address_); }

 private:
  sockaddr_un address_{};
  Fd folder_;
};

Fd NewSocket() { return Fd(socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0)); }

struct flock WholeFile() {
  struct flock lock{};
  lock.l_type = F_WRLCK;
  return lock;
}

}  // namespace

bool Instance::Exists() const { return access(folder_.c_str(), F_OK) == 0; }

Result<> Instance::Prepare() const { return CheckPrivate(folder_, /*follow_link=*/false); }

Result<Fd> Instance::TryLock(const std::string& path) {
  Fd fd(open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0600));
  if (!fd) return FailErrno("cannot open " + path);
  struct flock lock = WholeFile();
  if (fcntl(fd.get(), F_SETLK, &lock) == 0) return fd;
  if (errno == EAGAIN || errno == EACCES) return Fd();
  return FailErrno("cannot lock " + path + " (set OPKILN_HOME to a folder on this node's disk)");
}

std::optional<pid_t> Instance::Daemon() const {
  const Fd fd(open(lock().c_str(), O_RDONLY | O_CLOEXEC));
  struct flock held = WholeFile();
  if (!fd || fcntl(fd.get(), F_GETLK, &held) != 0 || held.l_type == F_UNLCK) return std::nullopt;
  return std::max(held.l_pid, 0);
}

Result<Fd> Instance::Connect() const {
  Fd fd = NewSocket();
  if (!fd) return FailErrno("cannot create a socket");
  if (connect(fd.get(), SocketAddress(socket()).get(), sizeof(sockaddr_un)) != 0) {
    // EAGAIN is a full backlog.
    if (errno == ENOENT || errno == ECONNREFUSED || errno == EAGAIN) return Fd();
    return FailErrno("cannot connect to " + socket());
  }
  TRY(Prepare());
  // Root is the peer of a socket that a service manager opened.
  const std::optional<uid_t> peer = PeerUid(fd.get());
  if (peer != geteuid() && peer != 0) {
    return Fail(Code::kInvalid,
                "another user listens on " + socket() + "; set OPKILN_HOME to a folder of yours");
  }
  return fd;
}

Fd Instance::ConnectToService() {
  const std::string uid = std::to_string(geteuid());
  for (const std::string& path :
       {"/run/opkiln/" + uid + ".socket", "/run/user/" + uid + "/opkiln.socket"}) {
    Fd fd = NewSocket();
    if (connect(fd.get(), SocketAddress(path).get(), sizeof(sockaddr_un)) != 0) continue;
    if (const std::optional<uid_t> peer = PeerUid(fd.get()); peer == geteuid() || peer == 0)
      return fd;
  }
  return {};
}

Result<Fd> Instance::Listen() const {
  Fd fd = NewSocket();
  unlink(socket().c_str());
  if (!fd || bind(fd.get(), SocketAddress(socket()).get(), sizeof(sockaddr_un)) != 0 ||
      listen(fd.get(), SOMAXCONN) != 0) {
    return FailErrno("cannot listen on " + socket());
  }
  return fd;
}

Home::Home(std::string folder) : folder_(std::move(folder)), node_("local") {
  // The host name goes into an instance's name only on a network file system, where it has to tell
  // nodes apart. A container's host name is often random.
  utsname names{};
  if (!IsOnLocalFileSystem(folder_) && uname(&names) == 0) node_ = names.nodename;
}

Result<Home> Home::Find(const Settings& settings, const Environment& environment) {
  if (!settings.home.empty()) {
    const Result<std::string> usable = CheckHome(settings.home, /*follow_link=*/true);
    if (!usable) {
      return Fail(Code::kInvalid, "cannot use OPKILN_HOME: " + usable.error().message +
                                      ". It must name a folder of your own on this node's disk");
    }
    return Home(*usable);
  }
  const std::string name = "opkiln-" + std::to_string(geteuid());
  Strings reasons;
  for (const std::string& parent :
       {std::string("/var/tmp"), std::string(Get(environment, "XDG_CACHE_HOME")),
        std::string(Get(environment, "HOME")) + "/.cache", std::string("/tmp")}) {
    if (!parent.starts_with('/') || parent == "/.cache") continue;
    const bool in_users_home = parent != "/var/tmp" && parent != "/tmp";
    if (in_users_home && !IsOnLocalFileSystem(std::string(DirName(parent)))) continue;
    const std::string folder = Absolute(name, parent);
    auto usable = CheckHome(folder, /*follow_link=*/false);
    if (usable) return Home(*usable);
    reasons.push_back(usable.error().message);
  }
  return Fail(Code::kInvalid, "found no folder for the store:\n  " + Join(reasons, "\n  ") +
                                  "\nSet OPKILN_HOME to a folder of your own on this node's disk");
}

Result<Home> Home::Temporary(const Environment& environment) {
  for (const std::string& parent :
       {std::string(Get(environment, "TMPDIR")), std::string("/tmp"), std::string("/dev/shm")}) {
    // The name with the uid comes first, so that a job's ranks share it. The random name is for
    // when another user has taken that one.
    for (const std::string& name : {std::to_string(geteuid()), RandomHex()}) {
      const std::string folder = Absolute(std::string(kTemporary) + name, parent);
      if (!parent.starts_with('/')) continue;
      if (const auto usable = CheckHome(folder, /*follow_link=*/false)) return Home(*usable);
      rmdir(folder.c_str());
    }
  }
  return Fail(Code::kSystem, "no temporary folder will do either");
}

bool Home::IsTemporary(std::string_view folder) {
  const std::string_view name = BaseName(folder);
  const std::string_view rest = After(name, kTemporary);
  return name.starts_with(kTemporary) && (rest == std::to_string(geteuid()) || IsHex(rest, 32));
}

Instance Home::instance(int number) const {
  return Instance(
      OwnFolder(node_ + (number == 0 ? "" : "." + std::to_string(number)), IsFreeOrAnInstance));
}

std::string Home::compilers_folder() const {
  return OwnFolder("bin", [](const std::string& folder) {
    return IsFreeOrOurs(folder, ListFolder(folder),
                        [](auto& name) { return ParseInteger<size_t>(name).has_value(); });
  });
}

std::string Home::flashinfer_folder() const {
  return OwnFolder("flashinfer", [](const std::string& folder) {
    return IsFreeOrOurs(folder, ListFolder(folder), [](auto& name) { return name == ".cache"; });
  });
}

std::string Home::OwnFolder(const std::string& name, bool (*may_use)(const std::string&)) const {
  std::string folder = Absolute(name, folder_);
  while (!may_use(folder)) folder = Absolute("opkiln-" + std::string(BaseName(folder)), folder_);
  return folder;
}

std::optional<uid_t> PeerUid(int socket) {
  ucred peer{};
  socklen_t size = sizeof(peer);
  if (getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &peer, &size) != 0) return std::nullopt;
  return peer.uid;
}

}  // namespace opkiln
