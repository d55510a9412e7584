find_package(CURL 7.85 REQUIRED)
find_package(OpenSSL REQUIRED)

plimsoll_library(model
  SOURCES binding.cc damage.cc folder.cc gguf.cc header.cc json.cc model.cc outline.cc
          safetensors.cc settings.cc source.cc tensor_reader.cc
          hub/cache.cc hub/client.cc hub/download.cc hub/environment.cc hub/http.cc hub/hub.cc
          hub/hub_folder.cc hub/listing.cc hub/quant.cc
  PUBLIC base
  PRIVATE CURL::libcurl nlohmann_json::nlohmann_json OpenSSL::Crypto)
