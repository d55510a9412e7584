find_package(CURL 7.85 REQUIRED)
find_package(OpenSSL REQUIRED)

plimsoll_library(model
  SOURCES binding.cc config_outline.cc conversion.cc damage.cc folder.cc gguf.cc gguf_outline.cc
          gptq.cc gptq_reader.cc header.cc json.cc model.cc outline_rules.cc quantize.cc rope.cc
          safetensors.cc settings.cc source.cc tensor_origin.cc tensor_reader.cc tensor_table.cc
          hub/cache.cc hub/client.cc hub/download.cc hub/environment.cc hub/http.cc hub/hub.cc
          hub/hub_folder.cc hub/listing.cc hub/quant.cc
  PUBLIC base
  PRIVATE CURL::libcurl nlohmann_json::nlohmann_json OpenSSL::Crypto)
