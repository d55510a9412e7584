#include "cli/flags/foreign_flags.h"

#include <algorithm>
#include <string>
#include <string_view>

#include "base/status.h"

namespace plimsoll {
namespace {

struct ForeignFlag {
  std::string_view spellings;  // With spaces between.
  std::string_view advice;
};

constexpr ForeignFlag kForeignFlags[] = {
    {"-m --model --model-path", "give the model as the first argument, with no flag"},
    {"-hf -hfr --hf-repo -hff --hf-file", "give hf:ORG/REPO[:QUANT] as the model"},
    {"-p --prompt", "give the prompt to 'plimsoll run' as its second argument"},
    {"-c --ctx-size --max-model-len", "use --context N, which counts the tokens of one sequence"},
    {"-np --parallel --max-num-seqs", "use --concurrency N"},
    {"--host --port", "use --http HOST:PORT with 'plimsoll serve'"},
    {"--api-key", "use --api-key-file FILE, or set PLIMSOLL_API_KEY"},
    {"--ssl-cert-file --ssl-certfile", "use --tls-cert FILE"},
    {"--ssl-key-file --ssl-keyfile", "use --tls-key FILE"},
    {"--allowed-origins", "use --allow-origin ORIGIN"},
    {"-ngl --gpu-layers --n-gpu-layers",
     "leave it out, since every layer goes on the GPUs; --spill lets the CPU hold what does not "
     "fit, and --devices cpu uses no GPU"},
    {"-ot --override-tensor -cmoe --cpu-moe -ncmoe --n-cpu-moe --cpu-offload-gb",
     "use --spill, and --host-memory SIZE to limit it"},
    {"-dev --device -mg --main-gpu", "use --devices LIST, such as cuda:0,cuda:1"},
    {"-ts --tensor-split -sm --split-mode",
     "leave it out, since the split is planned; --stages W,W,... forces one"},
    {"-tp --tensor-parallel-size",
     "leave it out, since the split is planned; --stages N forces one stage of N devices"},
    {"-pp --pipeline-parallel-size",
     "leave it out, since the split is planned; --stages 1,1 forces a pipeline of two"},
    {"-dp --data-parallel-size", "use --replicas N"},
    {"--rpc --distributed-executor-backend",
     "run 'plimsoll worker' on each other host, and serve with --listen ADDR and --wait-for N"},
    {"--gpu-memory-utilization", "use --memory-limit SIZE or --reserve SIZE"},
    {"-ctk --cache-type-k -ctv --cache-type-v --kv-cache-dtype", "use --kv-type TYPE"},
    {"-q --quantization --dtype",
     "leave it out, since the model's files say that; --quantize TYPE shrinks a 16-bit model"},
    {"-t", "use --threads N"},
    {"-n --predict --n-predict", "use --max-tokens N"},
    {"--temp", "use --temperature T"},
    {"-s", "use --seed N"},
    {"--repeat-penalty", "use --repetition-penalty X"},
    {"-sys --system-prompt", "use --system TEXT"},
    {"--chat-template-file", "use --chat-template FILE"},
    {"--default-chat-template-kwargs", "use --chat-template-kwargs JSON"},
    {"-rea --reasoning --reasoning-budget",
     R"(use --chat-template-kwargs '{"enable_thinking": false}', or set it in each request)"},
    {"--enable-lora --lora-modules --lora-scaled", "use --lora PATH"},
    {"-md --model-draft -hfd --hf-repo-draft", "use --draft MODEL"},
    {"--spec-type --speculative-config",
     "leave it out, since the way to speculate is planned; --speculate METHOD forces one"},
    {"--draft-max --draft-n --draft-min",
     "leave it out, since each step chooses its drafts' length; --draft-tokens N fixes it"},
    {"-v --verbose", "use --log-level debug"},
    {"-a --alias --served-model-name", "use --name NAME"},
    {"--jinja --reasoning-format --reasoning-parser --enable-auto-tool-choice --tool-call-parser",
     "leave it out, since the chat template decides how reasoning and calls are read"},
    {"-b --batch-size -ub --ubatch-size --max-num-batched-tokens",
     "leave it out, since the size of a step is planned; --objective throughput favours many "
     "requests"},
    {"-fa --flash-attn -cb --cont-batching --enable-prefix-caching --enable-chunked-prefill "
     "--metrics --no-mmap",
     "leave it out, since that is always so"},
    {"--embedding --embeddings --rerank --reranking --task --runner",
     "leave it out, since /v1/embeddings and /v1/rerank need no flag"},
    {"--trust-remote-code", "leave it out, since no code of a model's is run"},
};

// Null if there is none.
const ForeignFlag* FindForeignFlag(const std::string& name) {
  if (name.find(' ') != std::string::npos) return nullptr;
  const auto* found = std::ranges::find_if(kForeignFlags, [&](const ForeignFlag& flag) {
    return fmt::format(" {} ", flag.spellings).find(" " + name + " ") != std::string::npos;
  });
  return found == std::end(kForeignFlags) ? nullptr : found;
}

}  // namespace

absl::Status RefuseForeignFlags(const Command& command, std::span<const char* const> arguments) {
  std::string advice;
  for (size_t i = 0; i < arguments.size() && std::string_view(arguments[i]) != "--"; ++i) {
    const std::string_view argument = arguments[i];
    std::string name(argument.substr(0, argument.find('=')));
    const auto own = std::ranges::find_if(command.flags, [&](const FlagSpec& flag) {
      return flag.kind != FlagSpec::kPositional && name == "--" + flag.name;
    });
    if (own != command.flags.end()) {
      if (own->kind != FlagSpec::kSwitch && name == argument)
        ++i;  // Its value may look like a flag.
      continue;
    }
    std::ranges::replace(name, '_', '-');  // vLLM takes either.
    if (const ForeignFlag* flag = FindForeignFlag(name))
      advice += fmt::format("\n  {}: {}", name, flag->advice);
  }
  if (advice.empty()) return absl::OkStatus();
  return InvalidArgument("flags of llama.cpp and vLLM are not taken; see 'plimsoll {} --help'{}",
                         command.name, advice);
}

}  // namespace plimsoll
