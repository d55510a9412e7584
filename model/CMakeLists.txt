find_package(CURL 7.85 REQUIRED)
find_package(OpenSSL REQUIRED)

# Apart from the readers, so that the planner needs none of those.
plimsoll_library(model_blocks SOURCES blocks/layer.cc PUBLIC base)

plimsoll_library(model
  SOURCES
    model.cc
    files/damage.cc files/folder.cc files/local_file.cc
    formats/config_reader.cc formats/file_names.cc formats/gguf.cc formats/header.cc
    formats/json.cc formats/ollama_store.cc formats/safetensors.cc formats/source.cc
    families/adapter.cc families/binder.cc families/config_from_gguf.cc
    families/config_from_json.cc families/config_rules.cc families/drafters.cc families/gemma4.cc
    families/gpt_oss.cc families/ollama_keys.cc families/quantization.cc
    families/quantized_matrices.cc families/qwen35.cc families/rope.cc families/tensor_table.cc
    families/deepseek.cc families/flash_next.cc families/ngrams.cc families/sigmoid_mixture.cc
    weights/conversion.cc weights/derived_tensor.cc weights/gptq_reader.cc weights/quantize.cc
    weights/scaled_reader.cc weights/tensor_origin.cc weights/tensor_reader.cc
    hub/cache.cc hub/client.cc hub/download.cc hub/environment.cc hub/http.cc hub/hub.cc
    hub/hub_folder.cc hub/listing.cc hub/quant.cc
  PUBLIC base model_blocks
  PRIVATE CURL::libcurl nlohmann_json::nlohmann_json OpenSSL::Crypto)
