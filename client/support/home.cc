#include "client/support/home.h"

#include <fcntl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <sys/un.h>
#include <sys/utsname.h>

#include "client/support/files.h"

namespace opkiln {
namespace {

constexpr std::string_view kTemporary = "opkiln-temporary-";

Result<> CheckPrivate(const std::string& folder, bool follow_link) {
  struct stat info{};
  const int flags = follow_link ? 0 : AT_SYMLINK_NOFOLLOW;
  if (fstatat(AT_FDCWD, folder.c_str(), &info, flags) != 0) {
    TRY(MakeFolders(folder));
    if (fstatat(AT_FDCWD, folder.c_str(), &info, flags) != 0) return FailErrno(folder);
  }
  if (!S_ISDIR(info.st_mode)) return Fail(Code::kInvalid, folder + " is not a folder");
  if (info.st_uid != geteuid()) {
    return Fail(Code::kInvalid, folder + " belongs to uid " + std::to_string(info.st_uid) +
                                    ", not to you (uid " + std::to_string(geteuid()) + ")");
  }
  if ((info.st_mode & (S_IWGRP | S_IWOTH)) != 0) {
    return Fail(Code::kInvalid, "other users can write to " + folder +
                                    " and could swap your libraries; run chmod go-w on it");
  }
  return {};
}

Result<> CheckHome(const std::string& folder, bool follow_link) {
  TRY(CheckPrivate(folder, follow_link));
  struct statvfs mount{};
  if (statvfs(folder.c_str(), &mount) != 0) return FailErrno(folder);
  if ((mount.f_flag & ST_NOEXEC) != 0) {
    return Fail(Code::kInvalid, folder + " is mounted noexec, so no library there can be loaded");
  }
  if (access(folder.c_str(), W_OK) != 0) return FailErrno("cannot write to " + folder);
  return {};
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
  // A container's host name is often random, so it is used only where it has to
  // tell nodes apart.
  utsname names{};
  if (!IsOnLocalFileSystem(folder_) && uname(&names) == 0) node_ = names.nodename;
}

Result<Home> Home::Find(const Settings& settings, const Environment& environment) {
  if (!settings.home.empty()) {
    if (auto usable = CheckHome(settings.home, /*follow_link=*/true); !usable) {
      return Fail(Code::kInvalid, "cannot use OPKILN_HOME: " + usable.error().message +
                                      ". It must name a folder of your own on this node's disk");
    }
    return Home(settings.home);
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
    if (usable) return Home(folder);
    reasons.push_back(usable.error().message);
  }
  return Fail(Code::kInvalid, "found no folder for the store:\n  " + Join(reasons, "\n  ") +
                                  "\nSet OPKILN_HOME to a folder of your own on this node's disk");
}

Result<Home> Home::Temporary(const Environment& environment) {
  for (const std::string& parent :
       {std::string(Get(environment, "TMPDIR")), std::string("/tmp"), std::string("/dev/shm")}) {
    // The ranks of a job share the first name. Another user may have taken it.
    for (const std::string& name : {std::to_string(geteuid()), RandomHex()}) {
      const std::string folder = Absolute(std::string(kTemporary) + name, parent);
      if (parent.starts_with('/') && CheckHome(folder, /*follow_link=*/false)) return Home(folder);
      rmdir(folder.c_str());
    }
  }
  return Fail(Code::kSystem, "no temporary folder will do either");
}

bool Home::IsTemporary(std::string_view folder) { return BaseName(folder).starts_with(kTemporary); }

Instance Home::instance(int number) const {
  return Instance(folder_ + "/" + node_ + (number == 0 ? "" : "." + std::to_string(number)));
}

std::optional<uid_t> PeerUid(int socket) {
  ucred peer{};
  socklen_t size = sizeof(peer);
  if (getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &peer, &size) != 0) return std::nullopt;
  return peer.uid;
}

}  // namespace opkiln
