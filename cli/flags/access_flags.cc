#include "cli/flags/access_flags.h"

#include <algorithm>
#include <cstdlib>

#include "absl/strings/ascii.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "base/byte_order_mark.h"
#include "base/size.h"
#include "cli/terminal/files.h"
#include "kernels/cpu/host_memory.h"
#include "model/files/folder.h"

namespace plimsoll {
namespace {

absl::StatusOr<std::string> ReadSecret(const Flags& flags, const char* flag, const char* variable) {
  std::string origin = variable;
  std::string text;
  if (const std::optional<std::string> path = flags.Text(flag)) {
    origin = *path;
    ASSIGN_OR_RETURN(text, ReadSmallFile(*path, 4 * kKiB));
  } else if (const char* value = std::getenv(variable); value != nullptr && *value != '\0') {
    text = value;
  } else {
    return "";
  }
  std::string secret(WithoutByteOrderMark(text));
  absl::StripAsciiWhitespace(&secret);
  if (secret.empty() || !std::ranges::all_of(secret, absl::ascii_isgraph)) {
    return InvalidArgument(
        "{} must hold one word of printable ASCII; 'openssl rand -hex 32' makes a good one",
        origin);
  }
  return secret;
}

FlagSpec AdvertiseFlag() {
  return {"advertise", "HOST",
          "Where other workers reach this host's (its address on the way to the coordinator)"};
}

FlagSpec ApiKeyFlag() {
  return {"api-key-file", "FILE", "Holds the key that clients present (or PLIMSOLL_API_KEY)"};
}

FlagSpec JoinTokenFlag() {
  return {"join-token-file", "FILE",
          "Holds the token that workers present (or PLIMSOLL_JOIN_TOKEN)"};
}

absl::StatusOr<std::string> ReadApiKey(const Flags& flags) {
  return ReadSecret(flags, "api-key-file", "PLIMSOLL_API_KEY");
}

absl::StatusOr<std::string> ReadJoinToken(const Flags& flags) {
  return ReadSecret(flags, "join-token-file", "PLIMSOLL_JOIN_TOKEN");
}

absl::StatusOr<Address> ParseGrpcAddress(const std::string& text) {
  return ParseAddress(text, kDefaultGrpcPort);
}

absl::StatusOr<std::optional<Address>> ParseHttpAddress(const std::string& text) {
  if (absl::AsciiStrToLower(text) == "none") return std::nullopt;
  return ParseAddress(text, kDefaultHttpPort);
}

// Each value of the flag may list several, with commas.
template <typename Parser>
absl::StatusOr<std::vector<std::string>> ReadList(const Flags& flags, const char* flag,
                                                  Parser parse) {
  std::vector<std::string> entries;
  for (const std::string& value : flags.List(flag)) {
    for (const absl::string_view text : absl::StrSplit(value, ',', absl::SkipWhitespace())) {
      absl::StatusOr<std::string> entry = parse(std::string(text));
      if (!entry.ok()) return WithContext(entry.status(), fmt::format("--{}", flag));
      entries.push_back(*std::move(entry));
    }
  }
  return entries;
}

absl::StatusOr<WebGuard> ReadWebGuard(const Flags& flags, const std::optional<Address>& http) {
  WebGuard guard{.own_name = http ? http->host : ""};
  ASSIGN_OR_RETURN(guard.origins, ReadList(flags, "allow-origin", ParseOrigin));
  ASSIGN_OR_RETURN(guard.hosts, ReadList(flags, "allow-host", ParseHostName));
  return guard;
}

absl::StatusOr<int64_t> ParseRequestMemory(const std::string& text) {
  ASSIGN_OR_RETURN(const int64_t bytes, ParseSize(text));
  if (bytes >= kLeastRequestMemory) return bytes;
  return InvalidArgument("'{}' is too little; give at least {}", text,
                         FormatSize(kLeastRequestMemory));
}

absl::Status CheckExposure(const Access& access) {
  const bool grpc_is_exposed = !IsLoopback(access.listen.host);
  const bool http_is_exposed = access.http && !IsLoopback(access.http->host);
  std::vector<std::string> missing;
  if (grpc_is_exposed && access.join_token.empty()) {
    missing.emplace_back("a join token for workers (--join-token-file or PLIMSOLL_JOIN_TOKEN)");
  }
  if ((grpc_is_exposed || http_is_exposed) && !access.keys.are_required()) {
    missing.emplace_back("an API key for clients (--api-key-file or PLIMSOLL_API_KEY)");
  }
  if (missing.empty()) return absl::OkStatus();
  return InvalidArgument(
      "other hosts can reach {}, so it needs {}; on a network that you trust, pass --insecure",
      (grpc_is_exposed ? access.listen : *access.http).ToString(), absl::StrJoin(missing, " and "));
}

FlagSpec CacheFlag() {
  return {"cache-dir", "DIR",
          "For weights that workers get from the coordinator (~/.cache/plimsoll)"};
}

FlagSpec KeyFlag() { return {"tls-key", "FILE", "The private key of --tls-cert"}; }

// `flags`, and those that say whom to trust.
std::vector<FlagSpec> WithTrustFlags(std::vector<FlagSpec> flags) {
  flags.push_back({"tls", "", "Use TLS, and trust the system's CAs", FlagSpec::kSwitch});
  flags.push_back({"tls-ca", "FILE", "Use TLS, and trust this CA"});
  flags.push_back({"tls-server-name", "NAME",
                   "The name in the coordinator's certificate (the host that is dialled)"});
  return flags;
}

std::string PathOf(const Flags& flags, const char* flag) {
  return ExpandHome(flags.Text(flag).value_or(""));
}

absl::StatusOr<std::optional<TlsIdentity>> ReadIdentity(const Flags& flags) {
  if (flags.Has("tls-cert") != flags.Has("tls-key")) {
    return InvalidArgument("--tls-cert and --tls-key go together; give both");
  }
  if (!flags.Has("tls-cert")) return std::nullopt;
  return ReadTlsIdentity(PathOf(flags, "tls-cert"), PathOf(flags, "tls-key"));
}

absl::StatusOr<std::optional<ServerTls>> ReadServerTls(const Flags& flags) {
  ASSIGN_OR_RETURN(const std::optional<TlsIdentity> identity, ReadIdentity(flags));
  const bool checks_workers = flags.Has("tls-worker-ca");
  if (!identity) {
    if (checks_workers) return InvalidArgument("--tls-worker-ca needs --tls-cert and --tls-key");
    return std::nullopt;
  }
  ServerTls tls{.identity = *identity};
  if (checks_workers) {
    ASSIGN_OR_RETURN(tls.worker_ca, ReadCertificates(PathOf(flags, "tls-worker-ca")));
  }
  return tls;
}

// Any TLS flag turns it on. The files are read now, so that a bad one is bad usage.
absl::StatusOr<std::optional<TlsOptions>> ReadClientTls(const Flags& flags) {
  ASSIGN_OR_RETURN(const bool is_switched_on, flags.Switch("tls"));
  ASSIGN_OR_RETURN(const std::optional<TlsIdentity> identity, ReadIdentity(flags));
  const TlsOptions tls{.ca_file = PathOf(flags, "tls-ca"),
                       .server_name = flags.Text("tls-server-name").value_or(""),
                       .cert_file = PathOf(flags, "tls-cert"),
                       .key_file = PathOf(flags, "tls-key")};
  if (!is_switched_on && !identity && !flags.Has("tls-ca") && !flags.Has("tls-server-name")) {
    return std::nullopt;
  }
  RETURN_IF_ERROR(ReadCertificates(CaFileOf(tls)).status());
  return tls;
}

}  // namespace

FlagSpec RequestMemoryFlag() {
  return {"request-memory", "SIZE",
          "The RAM that requests may take in the coordinator (512MiB, or 1/4 of what is free)"};
}

absl::StatusOr<int64_t> ReadRequestMemory(const Flags& flags, int64_t ram_bytes) {
  // Plans leave room for it, so in a small container all of the default would leave none for a
  // model.
  int64_t bytes = ram_bytes == 0
                      ? kDefaultRequestMemory
                      : std::clamp(ram_bytes / 4, kLeastRequestMemory, kDefaultRequestMemory);
  RETURN_IF_ERROR(flags.Read("request-memory", ParseRequestMemory, bytes));
  return bytes;
}

std::vector<FlagSpec> ListenFlags() {
  return {{"listen", "ADDR", "For gRPC clients and workers (127.0.0.1:7470)"},
          {"http", "ADDR|none",
           "For OpenAI's and Anthropic's APIs, and health checks (127.0.0.1:7480)"},
          {"allow-origin", "ORIGIN", "Let web pages of this origin, or of * for any, call the API",
           FlagSpec::kRepeated},
          {"allow-host", "NAME", "Answer HTTP under this name too, as behind a proxy; * for any",
           FlagSpec::kRepeated},
          RequestMemoryFlag(),
          ApiKeyFlag(),
          {"keys-file", "FILE", "Named API keys and their limits; a change needs no restart"},
          JoinTokenFlag(),
          {"insecure", "", "Let in other hosts and users with no key or token", FlagSpec::kSwitch},
          {"tls-cert", "FILE", "Speak TLS on both ports, with this certificate and its chain"},
          KeyFlag(),
          {"tls-worker-ca", "FILE", "Workers must show a certificate that this CA signed"},
          AdvertiseFlag(),
          CacheFlag()};
}

absl::StatusOr<Access> ReadAccess(const Flags& flags) {
  Access access;
  ASSIGN_OR_RETURN(access.listen, flags.ReadOr("listen", ParseGrpcAddress, "127.0.0.1"));
  ASSIGN_OR_RETURN(access.http, flags.ReadOr("http", ParseHttpAddress, "127.0.0.1"));
  ASSIGN_OR_RETURN(access.web_guard, ReadWebGuard(flags, access.http));
  ASSIGN_OR_RETURN(const MemoryInfo ram, cpu::ReadHostMemory());
  ASSIGN_OR_RETURN(access.request_memory, ReadRequestMemory(flags, ram.free_bytes));
  ASSIGN_OR_RETURN(access.join_token, ReadJoinToken(flags));
  ASSIGN_OR_RETURN(access.api_key, ReadApiKey(flags));
  if (!access.api_key.empty() && access.api_key == access.join_token) {
    return InvalidArgument(
        "the API key and the join token are equal, so any client could join as "
        "a worker; make them differ");
  }
  access.keys_file = PathOf(flags, "keys-file");
  if (flags.Has("keys-file") && access.keys_file.empty()) {
    return InvalidArgument("--keys-file is empty; name a file, or leave the flag out");
  }
  ASSIGN_OR_RETURN(access.keys, LoadKeys(access.key_sources()));
  ASSIGN_OR_RETURN(access.tls, ReadServerTls(flags));
  ASSIGN_OR_RETURN(access.is_insecure, flags.Switch("insecure"));
  if (!access.is_insecure) RETURN_IF_ERROR(CheckExposure(access));
  return access;
}

std::vector<FlagSpec> JoinFlags() {
  return WithTrustFlags(
      {{"join", "ADDR", "The coordinator's gRPC address"},
       JoinTokenFlag(),
       AdvertiseFlag(),
       CacheFlag(),
       {"tls-cert", "FILE", "This worker's certificate, for a coordinator with --tls-worker-ca"},
       KeyFlag()});
}

absl::StatusOr<JoinOptions> ReadJoinOptions(const Flags& flags) {
  if (!flags.Has("join")) {
    return InvalidArgument("name the coordinator with --join, such as --join 192.168.1.20:{}",
                           kDefaultGrpcPort);
  }
  ASSIGN_OR_RETURN(const Address coordinator, flags.ReadOr("join", ParseGrpcAddress, ""));
  ASSIGN_OR_RETURN(const std::string token, ReadJoinToken(flags));
  JoinOptions options = ReadLocalJoinOptions(flags, coordinator, token);
  ASSIGN_OR_RETURN(options.tls, ReadClientTls(flags));
  return options;
}

JoinOptions ReadLocalJoinOptions(const Flags& flags, const Address& coordinator,
                                 const std::string& token) {
  return {.coordinator = coordinator,
          .join_token = token,
          .advertise = flags.Text("advertise").value_or(""),
          .cache_dir = PathOf(flags, "cache-dir")};
}

std::vector<std::string> JoinArguments(const JoinOptions& options) {
  const TlsOptions tls = options.tls.value_or(TlsOptions{});
  const std::pair<const char*, std::string> values[] = {{"join", options.coordinator.ToString()},
                                                        {"advertise", options.advertise},
                                                        {"cache-dir", options.cache_dir},
                                                        {"tls-ca", tls.ca_file},
                                                        {"tls-server-name", tls.server_name},
                                                        {"tls-cert", tls.cert_file},
                                                        {"tls-key", tls.key_file}};
  std::vector<std::string> arguments;
  for (const auto& [flag, value] : values) {
    if (!value.empty()) arguments.push_back(fmt::format("--{}={}", flag, value));
  }
  if (options.tls) arguments.emplace_back("--tls");
  return arguments;
}

std::vector<FlagSpec> ClientFlags(const std::string& purpose) {
  return WithTrustFlags({{"coordinator", "ADDR", purpose}, ApiKeyFlag()});
}

absl::StatusOr<ClientOptions> ReadClientOptions(const Flags& flags) {
  ASSIGN_OR_RETURN(const Address address,
                   flags.ReadOr("coordinator", ParseGrpcAddress, "127.0.0.1"));
  ClientOptions options{.address = address.ToString()};
  ASSIGN_OR_RETURN(options.api_key, ReadApiKey(flags));
  ASSIGN_OR_RETURN(options.tls, ReadClientTls(flags));
  return options;
}

}  // namespace plimsoll
