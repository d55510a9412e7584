pkg_check_modules(PCRE2 REQUIRED IMPORTED_TARGET libpcre2-8>=10.40)
pkg_check_modules(UTF8PROC REQUIRED IMPORTED_TARGET libutf8proc)

plimsoll_library(text
  SOURCES
    end_tokens.cc folder_text.cc gguf_text.cc marked_text.cc ollama_text.cc request_defaults.cc
    text_model.cc utf8.cc
    tokenizer/bpe.cc tokenizer/named_pre_tokenizers.cc tokenizer/pre_tokenizer.cc
    tokenizer/tokenizer.cc
    chat/chat.cc chat/chat_template.cc chat/repairs.cc
    reply/call_parser.cc reply/gemma_call.cc reply/harmony_format.cc reply/harmony_header.cc
    reply/loose_json.cc reply/reasoning_markers.cc reply/reasoning_parser.cc reply/reply_format.cc
    reply/reply_parser.cc reply/tagged_format.cc reply/text_stream.cc reply/tool_calls.cc
    reply/tool_schemas.cc reply/xml_call.cc
    jinja/budget.cc jinja/evaluate.cc jinja/execute.cc jinja/expression_parser.cc jinja/filters.cc
    jinja/globals.cc jinja/json.cc jinja/lexer.cc jinja/methods.cc jinja/operators.cc
    jinja/predicates.cc jinja/print.cc jinja/sequence_filters.cc jinja/statement_parser.cc
    jinja/strings.cc jinja/template.cc jinja/value.cc
  PUBLIC base model
  PRIVATE absl::flat_hash_map nlohmann_json::nlohmann_json PkgConfig::PCRE2 PkgConfig::UTF8PROC)
