// Keyed entries, on fakes: leases on one node and across nodes, versions, and trust.

#include <filesystem>

#include "daemon/store/layout.h"
#include "tests/unit/fake_node.h"

namespace opkiln {
namespace {

using namespace std::chrono_literals;

class EntriesTest : public EngineTest {
 protected:
  using Found = v1::FoundEntry;

  EntriesTest() {
    v1::EntryKey& key = *get_.add_keys();
    key.set_name("triton/kernel");
    key.set_key("key");
    get_.set_mode(v1::GetEntriesRequest::MODE_LEASE);
    get_.set_wait_seconds(60);
    get_.mutable_caller()->mutable_sharing()->set_signing_key(files_ / "key");
  }

  void UseTier() { get_.mutable_caller()->mutable_sharing()->set_location("fake://"); }
  void OnlyLook() { get_.clear_mode(); }

  std::shared_ptr<FakeReply> Get(FakeNode& node) {
    auto reply = std::make_shared<FakeReply>();
    node.engine.GetEntries(get_, reply);
    tasks_.RunUntilIdle();
    return reply;
  }
  void Put(FakeNode& node, const std::string& value, const std::string& replaces = "") {
    v1::PutEntriesRequest request;
    *request.mutable_caller() = get_.caller();
    v1::NewEntry& entry = *request.add_entries();
    *entry.mutable_key() = get_.keys(0);
    entry.set_value(value);
    entry.set_replaces(replaces);
    const auto reply = std::make_shared<FakeReply>();
    node.engine.PutEntries(request, reply);
    tasks_.RunUntilIdle();
    Must(reply->result);
  }
  static Found Entry(const std::shared_ptr<FakeReply>& reply, int number = 0) {
    return Must(reply->result).entries(number);
  }
  // The value, or the state's name after a miss.
  static std::string Shown(const std::shared_ptr<FakeReply>& reply, int number = 0) {
    if (!reply->is_finished) return "waiting";
    const Found entry = Entry(reply, number);
    if (entry.state() == Found::STATE_UNSPECIFIED) return "miss";
    return entry.state() == Found::STATE_FOUND
               ? entry.value()
               : Lower(After(Found::State_Name(entry.state()), "_"));
  }

  v1::Result Hash(FakeNode& node, const std::string& path, bool in_background) {
    v1::HashFilesRequest request;
    *request.mutable_caller() = get_.caller();
    request.add_paths(path);
    request.set_in_background(in_background);
    const auto reply = std::make_shared<FakeReply>();
    node.engine.HashFiles(request, reply);
    tasks_.RunUntilIdle();
    return Must(reply->result);
  }
  std::string DigestOn(FakeNode& node, const std::string& path) {
    return Hash(node, path, /*in_background=*/false).digests(0);
  }
  static std::string Large(char last) { return std::string(16 << 20, 'x') + last; }

  v1::GetEntriesRequest get_;
  FakeNode first_{tasks_, server_};
  FakeNode second_{tasks_, server_};
};

TEST_F(EntriesTest, OneCallerCompilesAndTheOthersGetItsValue) {
  const auto holder = Get(first_);
  const auto waiter = Get(first_);
  EXPECT_EQ(std::pair(Shown(holder), Shown(waiter)), std::pair("leased", "waiting"));
  tasks_.Advance(30s);
  EXPECT_EQ(first_.engine.IdleFor(), Duration::zero());
  Put(first_, "cubin");
  holder->hang_up();
  EXPECT_EQ(Shown(waiter), "cubin");
  EXPECT_EQ(Shown(Get(first_)), "cubin");
  const v1::EntryCounts counts = first_.engine.Status().entries(0);
  EXPECT_EQ(std::tuple(counts.compiled(), counts.joined(), counts.hits(), counts.failures()),
            std::tuple(1, 1, 1, 0));
}

TEST_F(EntriesTest, AHolderThatLeavesReleasesAllWaitersAtOnce) {
  const auto holder = Get(first_);
  const std::array waiters = {Get(first_), Get(first_)};
  holder->hang_up();
  tasks_.RunUntilIdle();
  EXPECT_EQ(std::pair(Shown(waiters[0]), Shown(waiters[1])), std::pair("leased", "busy"));
}

TEST_F(EntriesTest, AStuckHolderIsWaitedForUntilItsLeaseIsOld) {
  const auto holder = Get(first_);
  tasks_.Advance(40s);
  const auto waiter = Get(first_);
  tasks_.Advance(19s);
  EXPECT_EQ(Shown(waiter), "waiting");
  tasks_.Advance(1s);
  EXPECT_EQ(std::pair(Shown(waiter), Shown(Get(first_))), std::pair("busy", "busy"));
}

TEST_F(EntriesTest, AnOldHolderCannotEndTheNextLease) {
  const auto old = Get(first_);
  Put(first_, "cubin");
  v1::CollectRequest forget;
  forget.set_op("triton/");
  first_.engine.Collect(forget);
  const auto holder = Get(first_);
  old->hang_up();
  EXPECT_EQ(std::pair(Shown(holder), Shown(Get(first_))), std::pair("leased", "waiting"));
}

TEST_F(EntriesTest, ABatchLeasesWhatIsFreeAndNeverWaits) {
  Put(first_, "stored");
  const v1::EntryKey stored = get_.keys(0);
  get_.mutable_keys(0)->set_key("taken");
  const auto holder = Get(first_);
  *get_.add_keys() = stored;
  (*get_.add_keys() = stored).set_key("free");
  const auto batch = Get(first_);
  EXPECT_EQ(std::tuple(Shown(batch, 0), Shown(batch, 1), Shown(batch, 2)),
            std::tuple("busy", "stored", "leased"));
}

TEST_F(EntriesTest, ANodeWaitsForAnotherNodesCompileOrIsToldThatItIsBusy) {
  UseTier();
  const auto holder = Get(first_);
  get_.set_wait_seconds(0);
  EXPECT_EQ(Shown(Get(second_)), "busy");
  get_.set_wait_seconds(60);
  const std::array waiters = {Get(second_), Get(second_)};
  tasks_.Advance(3 * Lease::kTime);
  EXPECT_EQ(Shown(waiters[0]), "waiting");
  Put(first_, "cubin");
  tasks_.Advance(100ms);
  EXPECT_EQ(std::pair(Shown(waiters[0]), Shown(waiters[1])), std::pair("cubin", "cubin"));
  EXPECT_THAT(server_.leases, IsEmpty());
}

TEST_F(EntriesTest, AnotherNodeTakesOverAfterAFailureAndAfterTheDeadline) {
  UseTier();
  const auto holder = Get(first_);
  const auto waiter = Get(second_);
  holder->hang_up();
  tasks_.Advance(100ms);
  EXPECT_EQ(Shown(waiter), "leased");
  const auto late = Get(first_);
  tasks_.Advance(59s);
  EXPECT_EQ(Shown(late), "waiting");
  tasks_.Advance(2s);
  EXPECT_EQ(Shown(late), "leased");
}

TEST_F(EntriesTest, WhatWasMadeWhileTheTierWasDownIsUploadedAtALaterHit) {
  UseTier();
  server_.is_down = true;
  EXPECT_EQ(Shown(Get(first_)), "leased");
  Put(first_, "cubin");
  server_.is_down = false;
  tasks_.Advance(TierHealth::kRest + 1s);
  get_.set_mode(v1::GetEntriesRequest::MODE_RECORD_USE);
  Get(first_);
  OnlyLook();
  const int calls = server_.calls;
  EXPECT_EQ(Shown(Get(second_)), "cubin");
  EXPECT_EQ(server_.calls, calls + 1);
}

TEST_F(EntriesTest, ALargeFilesDigestIsSharedByItsContents) {
  UseTier();
  const auto digest_of = [](char last) { return Hex(Digest::Of(Large(last)).bytes()); };
  for (const char* name : {"first", "second"}) Must(WriteFile(files_ / name, Large('a')));
  EXPECT_EQ(Hash(first_, files_ / "first", /*in_background=*/true).digests_size(), 0);
  EXPECT_EQ(DigestOn(second_, files_ / "second"), digest_of('a'));
  const v1::EntryCounts counts = second_.engine.Status().entries(0);
  EXPECT_EQ(std::pair(counts.fetched(), counts.compiled()), std::pair(1, 0));

  Must(WriteFile(files_ / "second", Large('b')));
  EXPECT_EQ(DigestOn(second_, files_ / "second"), digest_of('b'));
  // The checksum that the node has kept is never taken for the digest.
  get_.mutable_caller()->mutable_sharing()->clear_location();
  EXPECT_EQ(DigestOn(first_, files_ / "first"), digest_of('a'));
}

TEST_F(EntriesTest, ATierThatFailsForADigestIsReportedWithTheNextEntry) {
  UseTier();
  server_.is_down = true;
  Must(WriteFile(files_ / "library", Large('a')));
  EXPECT_EQ(DigestOn(first_, files_ / "library"), Hex(Digest::Of(Large('a')).bytes()));
  OnlyLook();
  EXPECT_THAT(Must(Get(first_)->result).notes(),
              testing::Contains(testing::HasSubstr("without the shared tier")));
  EXPECT_THAT(Must(Get(first_)->result).notes(), testing::IsEmpty());
}

TEST_F(EntriesTest, OnlyTheVersionThatWasSeenIsReplaced) {
  UseTier();
  OnlyLook();
  get_.set_shared_only(true);
  Put(first_, "one");
  Put(first_, "two");
  Put(second_, "three");
  const Found found = Entry(Get(second_));
  EXPECT_EQ(found.value(), "one");
  Put(second_, "four", found.version());
  EXPECT_EQ(Shown(Get(first_)), "four");
}

TEST_F(EntriesTest, AJobSeesNeitherLaterEntriesNorThoseThatItsOtherNodesLack) {
  OnlyLook();
  get_.set_made_before(WallSeconds(tasks_.WallNow()) + 1);
  Put(first_, "early");
  EXPECT_EQ(Shown(Get(first_)), "early");
  get_.set_shared_only(true);
  EXPECT_EQ(Shown(Get(first_)), "miss");

  UseTier();
  get_.set_shared_only(false);
  get_.mutable_keys(0)->set_key("other");
  tasks_.Advance(2s);
  Put(first_, "late");
  EXPECT_EQ(std::pair(Shown(Get(first_)), Shown(Get(second_))), std::pair("miss", "miss"));
}

TEST_F(EntriesTest, AnAlteredOrUntrustedValueIsNeverServedAndIsRepaired) {
  UseTier();
  OnlyLook();
  // Random bytes do not compress, so this value travels as a blob beside its entry.
  std::string large;
  while (large.size() < (2 << 20)) large += Digest::Of(std::to_string(large.size())).bytes();
  Put(first_, large);
  ASSERT_EQ(server_.blobs.size(), 1);
  server_.blobs.begin()->second[1000] ^= 1;
  EXPECT_EQ(Shown(Get(second_)), "miss");
  Put(second_, "pickle");

  const auto files = std::filesystem::recursive_directory_iterator(first_.home.path());
  for (const auto& file : files) {
    if (file.path().filename() == kEntryFileName) Must(ReplaceFile(file.path(), "evil", 0400));
  }
  EXPECT_EQ(Shown(Get(first_)), "pickle");

  // The first node has stored that fetched entry, and now has another key.
  get_.mutable_caller()->mutable_sharing()->set_signing_key(files_ / "other-key");
  EXPECT_EQ(Shown(Get(first_)), "miss");
}

TEST_F(EntriesTest, TheGroupTheKeyTheScopeAndTheCpuIdentifyAnEntry) {
  const auto id = [&](const auto& change, const std::string& cpu = "avx2") {
    v1::EntryKey key = get_.keys(0);
    key.set_for_this_cpu(true);
    change(key);
    return Must(EntryName::From(key, cpu)).id;
  };
  const Digest usual = id([](auto&) {});
  EXPECT_EQ(usual, id([](auto& key) { key.set_name("triton/renamed"); }));
  EXPECT_NE(usual, id([](auto& key) { key.set_name("other/kernel"); }));
  EXPECT_NE(usual, id([](auto& key) { key.set_key("other"); }));
  EXPECT_NE(usual, id([](auto& key) { key.set_scope("H20"); }));
  EXPECT_NE(usual, id([](auto&) {}, "avx512f"));
}

TEST_F(EntriesTest, ABatchWithTooManyBytesIsRefusedAndHoldsNoLease) {
  Put(first_, std::string(8 << 20, 'x'));
  while (get_.keys_size() < 300) *get_.add_keys() = get_.keys(0);
  get_.mutable_keys(0)->set_key("free");
  EXPECT_THAT(ErrorOf(Get(first_)->result), HasSubstr("256 MiB"));
  EXPECT_THAT(first_.engine.Status().builds(), IsEmpty());
}

TEST_F(EntriesTest, BadNamesAndLargeBatchesAreRefused) {
  for (const char* name :
       {"", "kernel", "triton/", "/kernel", "Tri ton/kernel", "triton/\x1b[2J"}) {
    get_.mutable_keys(0)->set_name(name);
    EXPECT_THAT(ErrorOf(Get(first_)->result), HasSubstr("GROUP/NAME")) << name;
  }
  while (get_.keys_size() <= EntryHandlers::kMaxBatch) get_.add_keys();
  EXPECT_THAT(ErrorOf(Get(first_)->result), HasSubstr("split it"));
}

}  // namespace
}  // namespace opkiln
