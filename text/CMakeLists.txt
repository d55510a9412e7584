pkg_check_modules(PCRE2 REQUIRED IMPORTED_TARGET libpcre2-8>=10.40)
pkg_check_modules(UTF8PROC REQUIRED IMPORTED_TARGET libutf8proc)

plimsoll_library(text
  SOURCES
    end_tokens.cc fill_in.cc folder_text.cc gguf_text.cc marked_text.cc ollama_text.cc pooling.cc
    request_defaults.cc text_model.cc utf8.cc
    tokenizer/bpe.cc tokenizer/named_pre_tokenizers.cc tokenizer/pre_tokenizer.cc
    tokenizer/tokenizer.cc
    chat/chat.cc chat/chat_template.cc chat/reasoning_effort.cc chat/repairs.cc
    reply/call_parser.cc reply/gemma_call.cc reply/named_call.cc reply/harmony_format.cc reply/harmony_header.cc
    reply/loose_json.cc reply/reasoning_markers.cc reply/reasoning_parser.cc reply/reply_format.cc
    reply/reply_parser.cc reply/tagged_format.cc reply/text_stream.cc reply/tool_calls.cc
    reply/tool_schemas.cc reply/xml_call.cc
    reply/call_stream.cc reply/json_draft.cc reply/xml_draft.cc
    jinja/budget.cc jinja/evaluate.cc jinja/execute.cc jinja/expression_parser.cc jinja/filters.cc
    jinja/globals.cc jinja/json.cc jinja/lexer.cc jinja/methods.cc jinja/operators.cc
    jinja/predicates.cc jinja/print.cc jinja/sequence_filters.cc jinja/statement_parser.cc
    jinja/strings.cc jinja/template.cc jinja/value.cc
  PUBLIC base model
  PRIVATE absl::flat_hash_map nlohmann_json::nlohmann_json PkgConfig::PCRE2 PkgConfig::UTF8PROC)

plimsoll_library(constraint
  SOURCES
    constraint/call_grammar.cc constraint/ebnf.cc constraint/grammar.cc constraint/number_range.cc
    constraint/pattern.cc constraint/pattern_grammar.cc constraint/pattern_length.cc
    constraint/reasoning_tracker.cc constraint/reply_grammar.cc constraint/reply_guide.cc
    constraint/schema.cc constraint/schema_analysis.cc constraint/schema_parts.cc
    constraint/string_formats.cc constraint/trial.cc constraint/value_grammar.cc
  PUBLIC text
  PRIVATE nlohmann_json::nlohmann_json xgrammar::xgrammar)
# Its time goes on xgrammar, and this halves its build.
target_compile_options(constraint PRIVATE $<$<CONFIG:Release>:-O1>)
