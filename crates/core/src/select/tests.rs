use super::*;

const REPLY: &str = r#"{"total": 12345678901234567890123, "a b": null, "items": [
    {"n": 1, "state": "op\u0065n", "user": {"login": "ann"}, "labels": [{"name": "x"}]},
    {"n": 2, "state": "closed", "user": null, "labels": []}]}"#;

fn picked(filter: &str, json: &str) -> Result<String, SelectError> {
    let bytes = Select::parse(filter).unwrap().apply(json)?;
    Ok(String::from_utf8(bytes).unwrap())
}

#[test]
fn filters_pick_what_jq_would() {
    for (filter, expected) in [
        (".total", "12345678901234567890123"),
        (r#"."a b", .["a b"].c, .missing[0]"#, "[null,null,null]"),
        (".items[-1].n", "2"),
        (".items[-3], .items[2]", "[null,null]"),
        (".items[].user.login", r#"["ann",null]"#),
        (".items[1:] | map(.n)", "[2]"),
        (".items[-9:9] | length", "2"),
        (".items[2:1]", "[]"),
        ("keys", r#"["total","a b","items"]"#),
        (r#".items[] | select(.state == "open") | .n"#, "[1]"),
        ("[.items[]? | select(.n != 1) | .n]", "[2]"),
        (".items | map(select(.user)) | length", "1"),
        (".items[0] | {n, l: [.labels[].name], k: .labels | length}", r#"{"n":1,"l":["x"],"k":1}"#),
    ] {
        assert_eq!(picked(filter, REPLY).as_deref(), Ok(expected), "{filter}");
    }
}

#[test]
fn what_is_not_in_the_grammar_is_refused() {
    let (deep, long) = ("[".repeat(500), ".a".repeat(500));
    for filter in ["items", "$.a", "..", ".a +", ".[", "{a:}", ".[1-]", "env", &deep, &long] {
        assert!(Select::parse(filter).is_err(), "{filter}");
    }
}

#[test]
fn a_filter_that_multiplies_its_work_runs_out_of_budget() {
    for step in ["[.,.]", "(.,.)", "{a:.,b:.}"] {
        assert_eq!(picked(&[step; 30].join("|"), "1"), Err(SelectError::OverBudget), "{step}");
    }
}
