#ifndef PLIMSOLL_MODEL_HUB_HUB_FOLDER_H_
#define PLIMSOLL_MODEL_HUB_HUB_FOLDER_H_

#include <memory>
#include <string>

#include "model/files/folder.h"
#include "model/hub/cache.h"
#include "model/hub/client.h"
#include "model/hub/listing.h"

namespace plimsoll {

struct Repository {
  std::string name;      // ORG/REPO
  std::string revision;  // As the user gave it.
  std::shared_ptr<const HubClient> client;
  RepositoryCache cache;
};

// One commit of `repository`. A cached file is read from disk, and any other by range requests.
// With `cached_only`, `listing` holds just the cached files and Fetch has nothing to do.
std::unique_ptr<Folder> HubFolder(Repository repository, std::string commit, Listing listing,
                                  bool cached_only);

}  // namespace plimsoll

#endif  // PLIMSOLL_MODEL_HUB_HUB_FOLDER_H_
