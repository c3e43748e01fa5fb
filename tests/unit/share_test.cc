#include "daemon/plan/invocation.h"
#include "daemon/share/bundle.h"
#include "daemon/share/tier.h"
#include "tests/unit/test_support.h"

namespace opkiln {
namespace {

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

TEST(Parcel, ASignedOfferStillCannotNameAPathOrInflate) {
  records::Offer offer;
  offer.set_format(1);
  offer.add_sizes(0);
  offer.add_sizes(uint64_t{1} << 40);
  const BlobSource none = [](const std::string&, size_t) { return std::optional<std::string>(); };
  for (const char* name : {"../../escape.so", "/etc/passwd", "..", "", "fine.so"}) {
    offer.mutable_run()->mutable_output()->set_name(name);
    EXPECT_THAT(ErrorOf(UnpackOutputs(offer, none)), HasSubstr("malformed"));
  }
}

TEST(Invocation, FindsTheOutputsAsTheCompilerWould) {
  const Invocation call = Must(ParseInvocation(Words("/bin/g++ -I inc -MD -c dir/a.b.cpp")));
  EXPECT_EQ(std::tuple(call.source, call.output, call.dependency_output),
            std::tuple("dir/a.b.cpp", "a.b.o", "a.b.d"));
  EXPECT_EQ(Must(ParseInvocation(Words("/bin/nvcc -MD -MF=deps --output-file=x.o -c a.cu")))
                .dependency_output,
            "deps");
  for (const char* rest : {"-c a.cpp -o /dev/null", "-c -", "-E a.cpp", "-c a.cpp -x c",
                           "-c a.cpp -oa.o", "-c a.h", "a.cpp"}) {
    EXPECT_THAT(ErrorOf(ParseInvocation(Words(std::string("/bin/g++ ") + rest))),
                HasSubstr("not cached"))
        << rest;
  }
}

// Stores of the first release find their objects by this.
TEST(ActionKey, StaysTheSame) {
  Action action{.kind = Action::Kind::kCompile,
                .argv = {"cc", Arg::InScratch("a.o")},
                .environment = {{"A", "1"}},
                .output = "a.o"};
  Hasher expected;
  expected.Field("tracing", "1")
      .Field("kind", "2")
      .Field("argument", "cc")
      .Field("scratch argument", "a.o")
      .Field("variable A", "1");
  EXPECT_EQ(action.Key(),
            expected.Field("directory", "").Field("output", "a.o").Field("hardware", "").Finish());
}

}  // namespace
}  // namespace opkiln
