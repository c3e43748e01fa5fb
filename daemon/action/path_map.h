#ifndef OPKILN_DAEMON_ACTION_PATH_MAP_H_
#define OPKILN_DAEMON_ACTION_PATH_MAP_H_

#include <map>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "records.pb.h"

namespace opkiln {

using RootNames = std::set<std::string>;

// The named roots of a request, such as the op's own tree and site-packages.
//
// A key holds a root's name in place of its folder, so requests that differ only in where their
// roots lie come to the same key. A stored run records its builder's roots, and each requester
// checks it against the files under its own. If the result depends on a root's folder, the run
// pins that root, and serves that folder alone.
//
// A path under no root stays in the key as it is. So the key of an action without roots holds its
// literal paths, and is the same in every release.
class PathMap {
 public:
  struct Root {
    std::string folder;  // Absolute, not "/", and without a slash at the end.
    std::string real;    // The same folder without symlinks.

    // The folder's distinct spellings.
    std::vector<std::string> spellings() const;
    // Whether MentionsFolder() finds either spelling in the text.
    bool IsMentionedIn(std::string_view text) const;
    bool operator==(const Root&) const = default;
  };
  using Records = google::protobuf::RepeatedPtrField<records::Root>;

  PathMap() = default;
  explicit PathMap(const Records& roots);

  // An empty `real` stands for `folder`.
  void Add(const std::string& name, const std::string& folder, const std::string& real = "");

  const std::map<std::string, Root>& roots() const { return roots_; }
  bool empty() const { return roots_.empty(); }
  bool HasSameNames(const PathMap& other) const;
  Records ToRecords() const;

  // Returns the name of the deepest root that holds the path, or an empty string.
  std::string RootOf(std::string_view path) const;
  // Takes a path, or a flag or variable that holds paths, and writes "${NAME}" for each root and
  // "$$" for a dollar sign. A root counts only where a path begins and only with whole names, and
  // the deepest of several wins. Without roots it changes nothing.
  std::string Abstract(std::string_view text) const;
  // Whether Abstract() finds that root in the text.
  bool Names(std::string_view text, const std::string& root) const;

  bool operator==(const PathMap&) const = default;

 private:
  std::map<std::string, Root> roots_;
};

// Moves paths from the roots of one PathMap to the roots of the same names in another.
class PathMove {
 public:
  // Pairs of a folder and its replacement.
  using Folders = std::vector<std::pair<std::string, std::string>>;

  PathMove() = default;
  PathMove(const PathMap& from, const PathMap& to);

  // Whether no root moves.
  bool empty() const { return moved_.empty(); }
  // The folders that move, in each of their spellings.
  const Folders& moved() const { return moved_; }
  // Returns a move for text in which `escape` has been applied to each path.
  PathMove Escaped(std::string (*escape)(std::string_view)) const;

  // Takes a path, or any text that holds paths, such as a compiler's messages.
  std::string operator()(std::string_view text) const;
  // Takes a path without symlinks, and returns one.
  std::string Real(std::string_view path) const;
  // Returns the entry as the other side would record it.
  records::Entry operator()(records::Entry entry) const;
  // Whether the entry only records a folder on the way to a root that moves. Tools look at those
  // when they resolve a path, and the other side has another way to its root.
  bool IsOnTheWay(const records::Entry& entry) const;

 private:
  Folders all_;
  Folders real_;
  Folders moved_;
  bool has_symlinks_ = false;
};

// Whether the text, which may be binary, holds the folder's path.
bool MentionsFolder(std::string_view text, std::string_view folder);
// Whether a character is usual in a file's name. Any other may end a path in a text.
bool IsNameCharacter(char character);

}  // namespace opkiln

#endif  // OPKILN_DAEMON_ACTION_PATH_MAP_H_
