//! Small chat templates, one for each format of tool calls. They share their frame, and differ in how they write a turn's calls.

/// The templates' control tokens beside the markers of calls: they open a message, end its header, and end it.
pub const FRAME_TOKENS: [&str; 3] = ["<|start_of_role|>", "<|end_of_role|>", "<|end|>"];

/// A name, and the template's text for the calls of a message `m`.
const CALLS: [(&str, &str); 7] = [
    (
        "hermes",
        r#"{% for c in m.tool_calls %}{{ '<tool_call>\n' ~ c.function | tojson ~ '\n</tool_call>' }}{% endfor %}"#,
    ),
    (
        "coder",
        r#"{% for c in m.tool_calls %}{{ '<tool_call>\n<function=' ~ c.function.name ~ '>\n' }}
        {%- for k, v in c.function.arguments | items %}{{ '<parameter=' ~ k ~ '>\n' }}
        {{- v if v is string else v | tojson }}{{ '\n</parameter>\n' }}{% endfor %}{{ '</function>\n</tool_call>' }}{% endfor %}"#,
    ),
    (
        "llama3",
        r#"{% if m.tool_calls | length > 1 %}{{ raise_exception('one call at most') }}{% endif %}
        {%- set f = m.tool_calls[0].function %}<|python_tag|>{{ {'name': f.name, 'parameters': f.arguments} | tojson }}"#,
    ),
    (
        "mistral-list",
        r#"[TOOL_CALLS][{% for c in m.tool_calls %}{% if c.id | length != 9 %}{{ raise_exception('a bad id') }}{% endif %}
        {{- dict(c.function, id=c.id) | tojson }}{{ '' if loop.last else ', ' }}{% endfor %}]"#,
    ),
    (
        "mistral",
        r#"{% for c in m.tool_calls %}[TOOL_CALLS]{{ c.function.name }}[CALL_ID]{{ c.id }}[ARGS]
        {{- c.function.arguments | tojson }}{% endfor %}"#,
    ),
    ("granite", "{# It ignores calls, which begin with <|tool_call|>. #}"),
    ("unknown", "{% for c in m.tool_calls %}CALL {{ c.function | tojson }}{% endfor %}"),
];

/// The names of the templates whose format of calls minke knows.
pub fn with_known_calls() -> impl Iterator<Item = &'static str> {
    CALLS.into_iter().map(|(name, _)| name).filter(|&name| name != "unknown")
}

/// The template of this name. `opening` is the template's text after an answer's header, such as `<think>`. Reasoning is kept only
/// in a turn with calls.
pub fn template(name: &str, opening: &str) -> String {
    let (_, calls) = CALLS.into_iter().find(|&(known, _)| known == name).unwrap();
    let [start, header, end] = FRAME_TOKENS;
    [
        &format!("{{% if tools %}}{start}tools{header}{{{{ tools | tojson }}}}{end}{{% endif %}}"),
        &format!("{{% for m in messages %}}{start}{{{{ m.role }}}}"),
        "{{ ' ' ~ m.tool_call_id if m.tool_call_id }}",
        header,
        "{% if m.reasoning_content and m.tool_calls %}<think>{{ m.reasoning_content }}</think>{% endif %}",
        &format!("{{{{ m.content }}}}{{% if m.tool_calls %}}{calls}{{% endif %}}{end}{{% endfor %}}"),
        &format!("{{% if add_generation_prompt %}}{start}assistant{header}{opening}{{% endif %}}"),
    ]
    .concat()
}
