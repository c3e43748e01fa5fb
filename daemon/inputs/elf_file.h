#ifndef OPKILN_DAEMON_INPUTS_ELF_FILE_H_
#define OPKILN_DAEMON_INPUTS_ELF_FILE_H_

#include <gelf.h>

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "common/base/fd.h"

namespace opkiln {

// An ELF file's sections. The descriptor or the contents must outlive it.
class ElfFile {
 public:
  struct Section {
    Elf_Scn* handle;
    GElf_Shdr header;
    std::string_view name;
  };

  explicit ElfFile(const Fd& file);
  explicit ElfFile(std::string& contents);

  Elf* get() const { return elf_.get(); }
  // Empty if the file is not ELF, or if its section headers or their names cannot be read.
  std::vector<Section> Sections() const;

 private:
  const std::unique_ptr<Elf, decltype(&elf_end)> elf_;
};

}  // namespace opkiln

#endif  // OPKILN_DAEMON_INPUTS_ELF_FILE_H_
