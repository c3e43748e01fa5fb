// Stands in for libnvidia-ml.so.1. The file `gpus` beside it says what there is:
// the driver's CUDA version as NVML numbers it, and then for each device a
// capability such as 8.0, or "denied". Without the file, no driver is loaded.

#include <dlfcn.h>

#include <cstdio>
#include <fstream>
#include <string>
#include <vector>

namespace {

// From nvml.h.
constexpr int kSuccess = 0;
constexpr int kNoPermission = 4;
constexpr int kDriverNotLoaded = 9;

int cuda_version = 0;
std::vector<std::string> devices;

int Copy(const std::string& text, char* into, unsigned size) {
  std::snprintf(into, size, "%s", text.c_str());
  return kSuccess;
}

}  // namespace

extern "C" {

int nvmlInit_v2() {
  Dl_info self{};
  dladdr(&cuda_version, &self);
  const std::string path = self.dli_fname;
  std::ifstream file(path.substr(0, path.rfind('/')) + "/gpus");
  if (!(file >> cuda_version)) return kDriverNotLoaded;
  devices.clear();
  for (std::string device; file >> device;) devices.push_back(device);
  return kSuccess;
}

int nvmlShutdown() { return kSuccess; }

int nvmlSystemGetDriverVersion(char* version, unsigned size) {
  return Copy("580.1", version, size);
}

int nvmlSystemGetCudaDriverVersion(int* version) {
  *version = cuda_version;
  return kSuccess;
}

int nvmlDeviceGetCount_v2(unsigned* count) {
  *count = devices.size();
  return kSuccess;
}

int nvmlDeviceGetHandleByIndex_v2(unsigned index, const std::string** device) {
  *device = &devices.at(index);
  return **device == "denied" ? kNoPermission : kSuccess;
}

int nvmlDeviceGetCudaComputeCapability(const std::string* device, int* generation, int* revision) {
  *generation = std::stoi(*device);
  *revision = device->back() - '0';
  return kSuccess;
}

int nvmlDeviceGetName(const std::string* device, char* name, unsigned size) {
  return Copy("Stand-in " + *device, name, size);
}
}
