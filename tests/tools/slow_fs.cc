// slow_fs BACKING MOUNTPOINT MICROSECONDS CACHE_SECONDS
//
// Shows a folder read-only through FUSE, as a network file system would: each
// call takes a round trip, names and attributes are cached for a while, and a
// change to the backing folder raises no event.

#define FUSE_USE_VERSION 31

#include <dirent.h>
#include <fuse.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <string>

namespace {

std::string backing;
int delay = 0;

std::string AfterRoundTrip(const char* path) {
  if (delay > 0) usleep(delay);
  return backing + path;
}

int Status(ssize_t result) { return result < 0 ? -errno : static_cast<int>(result); }

int List(const char* path, void* buffer, fuse_fill_dir_t add, off_t /*offset*/,
         fuse_file_info* /*file*/, fuse_readdir_flags /*flags*/) {
  DIR* folder = opendir(AfterRoundTrip(path).c_str());
  if (folder == nullptr) return -errno;
  // NOLINTNEXTLINE(bugprone-invalid-enum-default-initialization): FUSE takes 0 for no flag.
  while (const dirent* entry = readdir(folder)) add(buffer, entry->d_name, nullptr, 0, {});
  return closedir(folder);
}

}  // namespace

int main(int argc, char** argv) {
  if (argc != 5) return 2;
  backing = argv[1];
  delay = std::stoi(argv[3]);

  fuse_operations calls{};
  calls.getattr = [](const char* path, struct stat* info, fuse_file_info*) {
    return Status(lstat(AfterRoundTrip(path).c_str(), info));
  };
  calls.readlink = [](const char* path, char* text, size_t size) {
    const int length = Status(readlink(AfterRoundTrip(path).c_str(), text, size - 1));
    if (length >= 0) text[length] = '\0';
    return std::min(length, 0);
  };
  calls.open = [](const char* path, fuse_file_info* file) {
    const int fd = Status(open(AfterRoundTrip(path).c_str(), O_RDONLY));
    file->fh = fd;
    return std::min(fd, 0);
  };
  calls.read = [](const char* path, char* data, size_t size, off_t offset, fuse_file_info* file) {
    AfterRoundTrip(path);
    return Status(pread(static_cast<int>(file->fh), data, size, offset));
  };
  calls.release = [](const char*, fuse_file_info* file) {
    return close(static_cast<int>(file->fh));
  };
  calls.readdir = List;

  std::string foreground = "-f";
  std::string options = std::string("-oro,max_threads=64,max_idle_threads=64,attr_timeout=") +
                        argv[4] + ",entry_timeout=" + argv[4];
  std::array args = {argv[0], foreground.data(), options.data(), argv[2]};
  return fuse_main(args.size(), args.data(), &calls, nullptr);
}
