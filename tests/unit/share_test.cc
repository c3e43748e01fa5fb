#include "daemon/remote/bundle.h"
#include "daemon/remote/packed_entry.h"
#include "daemon/remote/tier.h"
#include "daemon/toolchain/invocation.h"
#include "tests/unit/test_support.h"

namespace opkiln {
namespace {

using namespace std::string_literals;

TEST(RedisUrl, IsReadAsRedisCliReadsIt) {
  const RedisAddress full = Must(ParseRedisUrl("rediss://me:p%40ss@[::1]:7000/3"));
  EXPECT_EQ(std::tuple(full.user, full.password, full.host, full.port, full.database, full.tls),
            std::tuple("me", "p@ss", "::1", 7000, "3", true));
  EXPECT_EQ(Must(ParseRedisUrl("redis://secret@host")).password, "secret");
  for (const char* url : {"redis://", "redis://:se/cret@host", "redis://host:99999",
                          "redis://host?password=secret"}) {
    EXPECT_THAT(ErrorOf(ParseRedisUrl(url)),
                testing::AllOf(HasSubstr("not of the form"), testing::Not(HasSubstr("cret"))));
  }
}

TEST(PackedEntry, ASignedEntryStillCannotNameAPathOrInflate) {
  const TempFolder folder;
  const SystemClock clock;
  Store store(folder.path(), 1 << 20, clock);
  Pins pins;
  records::Run run;
  run.set_manifest("manifest");
  Must(store.index().Put("manifest", records::Manifest()));
  const std::string library(1000, 'x');
  *run.mutable_output() =
      Must(store.blobs().Add(folder.Write("new", library), "fine.so", true, pins));
  const PackedEntry packed = Must(Pack("op", "key", run, store));
  const BlobSource source = [&](const std::string& name, size_t) {
    return std::optional(packed.blobs.at(name));
  };
  EXPECT_THAT(Must(UnpackOutputs(packed.entry, source)), ElementsAre(library));

  for (const std::string& name : {"../../escape.so"s, "/etc/passwd"s, "a/b.so"s, ".."s, ".used"s,
                                  ""s, "a\0b"s, std::string(256, 'a')}) {
    records::RemoteEntry entry = packed.entry;
    entry.mutable_run()->mutable_output()->set_name(name);
    EXPECT_THAT(ErrorOf(UnpackOutputs(entry, source)), HasSubstr("malformed")) << name;
  }
  records::RemoteEntry entry = packed.entry;
  entry.set_sizes(1, uint64_t{1} << 40);
  EXPECT_THAT(ErrorOf(UnpackOutputs(entry, source)), HasSubstr("malformed"));
  entry.set_sizes(1, 10);
  EXPECT_THAT(ErrorOf(UnpackOutputs(entry, source)), HasSubstr("damaged"));
}

TEST(Invocation, FindsTheOutputsAsTheCompilerWould) {
  const Invocation call = Must(ParseInvocation(Words("/bin/g++ -I inc -MD -c dir/a.b.cpp")));
  EXPECT_EQ(std::tuple(call.source, call.output, call.dependency_output),
            std::tuple("dir/a.b.cpp", "a.b.o", "a.b.d"));
  EXPECT_EQ(Must(ParseInvocation(Words("/bin/nvcc -MD -MF=deps --output-file=x.o -c a.cu")))
                .dependency_output,
            "deps");
}

}  // namespace
}  // namespace opkiln
