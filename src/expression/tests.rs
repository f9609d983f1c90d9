//! Tests the language through the compiler, with one typed input and one that is JSON.

use k8s_openapi::api::core::v1::PodTemplateSpec;
use serde_json::{Value, json};

use super::*;

const STEPS: u64 = 1_000_000;

fn inputs() -> Vec<(&'static str, Type)> {
    let set = Type::object("Set", [("gpus", Type::Double), ("secret", Type::String)]);
    let job = Type::object("Job", [("name", Type::String), ("sets", Type::list(set))]);
    vec![("job", job), ("object", Type::Dyn), ("template", type_of::<PodTemplateSpec>())]
}

fn compile(source: &str) -> Result<Program, CompileError> {
    Compiler::new(&inputs()).compile(source, &Type::Bool)
}

/// Returns the result, and the steps that it took.
fn run(program: &Program, object: &Value) -> (Result<bool, EvalError>, u64) {
    let (job, mut steps) = (r#"{"name": "train", "sets": [{"gpus": 8.0}]}"#, STEPS);
    let object = object.to_string();
    let inputs =
        [("job", job), ("object", &object)].map(|(name, it)| (name, json::parse(it).unwrap()));
    (program.test(&inputs, &mut steps), STEPS - steps)
}

fn test(source: &str, object: &Value) -> Result<bool, EvalError> {
    run(&compile(source).unwrap_or_else(|error| panic!("{source}: {error}")), object).0
}

fn many_variables() -> Value {
    let env: Vec<_> = (0..9000).map(|it| json!({"name": format!("V{it}"), "value": "x"})).collect();
    json!({"env": env, "text": "a".repeat(100_000)})
}

#[test]
fn the_functions_of_kubernetes_give_its_results() {
    let object = json!({"cpu": 4, "memory": "1.5Gi", "gone": null, "list": [3, 1, 2], "map": {"b": 2, "a": 1}});
    let truths = [
        "job.sets.all(s, s.gpus > 7 && s.gpus == 8.0) && job.name.startsWith('tr')",
        "[1, 2, 2].isSorted() && ![2, 1].isSorted() && [3, 1].min() == 1 && ['a', 'b'].max() == 'b'",
        "[1.5, 2.0].sum() == 3.5 && job.sets.filter(s, false).map(s, s.gpus).sum() + 1.0 == 1.0",
        "[duration('1h')].filter(d, false).sum() == duration('0s') && object.list.sum() == 6",
        "[1, 2, 1].indexOf(1) == 0 && [1, 2, 1].lastIndexOf(1) == 2 && [1].indexOf(5) == -1",
        "'abc'.indexOf('c') == 2 && object.list.sort() == [1, 2, 3] && [[1], [2]].flatten() == [1, 2]",
        "object.list.sortBy(n, -n).first().value() == 3 && lists.range(3).last() == optional.of(2)",
        "sets.contains([1, 2], [2]) && sets.intersects([1], [1, 3]) && !sets.equivalent([1], [2])",
        r"'ab 12 34'.find('\\d+') == '12' && 'ab 12 34'.findAll('[0-9]+') == ['12', '34']",
        r"'1 2 3'.findAll('\\d', 2).size() == 2 && !'٣'.matches('\\d') && !'é'.matches('[\\w]')",
        "'train'.matches('^' + job.name + '$') && matches('a', 'a')",
        "quantity('1Gi').isGreaterThan(quantity('1G')) && quantity('500m') == quantity('0.5')",
        "quantity(object.cpu).asInteger() == 4 && quantity(object.memory).asApproximateFloat() == 1610612736.0",
        "quantity('1k').add(20).sub(quantity('-1')).compareTo(quantity('1021')) == 0",
        "isQuantity('1Mi') && !isQuantity('1MB') && !quantity('1m').isInteger() && sign(quantity('-1')) == -1",
        "'%s has %.1f'.format([job.name, 8.0]) == 'train has 8.0' && 'a,b'.split(',').join('-') == 'a-b'",
        "!has(object.gone) && object.?none.?deeper.orValue(7) == 7 && object.map[?'a'].hasValue()",
        // The default is not evaluated where it is not needed.
        "object.?cpu.orValue(object.none) == 4 && object.?cpu.or(optional.of(object.none)).hasValue()",
        "object.map == {'a': 1, 'b': 2} && {'a': 1, 'b': 2} == object.map && 'a' in object.map",
        "object.map.all(key, number, number > 0) && object.map.transformMap(k, v, v + 1) == {'a': 2, 'b': 3}",
        "{1: 'a'}[dyn(1.0)] == 'a' && type(object.map) == map && type(duration('1s')) == google.protobuf.Duration",
    ];
    for source in truths {
        assert_eq!(test(source, &object), Ok(true), "{source}");
        assert_eq!(test(&format!("!({source})"), &object), Ok(false), "{source}");
    }
}

#[test]
fn a_map_is_gone_through_in_the_order_of_its_keys() {
    let source = "{'d': 1, 'b': 1, 'e': 1, 'a': 1, 'c': 1}.map(k, k).join() == 'abcde' \
                  && ['d', 'b', 'e', 'a'].transformMapEntry(i, k, {k: i}).map(k, k).join() == 'abde'";
    assert_eq!(test(source, &json!({})), Ok(true));
}

#[test]
fn a_mistake_is_found_with_its_position_and_the_nearest_name() {
    let cases = [
        (
            "job.sets.all(s, s.gpu > 0.0)",
            r#"1, column 18: Set has no field "gpu"; the nearest is "gpus""#,
        ),
        (
            "'é' == 'é' &&\n  jobs.name == ''",
            r#"2, column 3: nothing is named "jobs"; the nearest is "job""#,
        ),
        ("'ééé' == job.nam", r#"1, column 13: Job has no field "nam"; the nearest is "name""#),
        (
            "has(template.spec.hostNetwrok)",
            r#"PodSpec has no field "hostNetwrok"; the nearest is "hostNetwork""#,
        ),
        (
            "template.spec.containers[0].?securityContext.?priviledged.orValue(false)",
            r#"the nearest is "privileged""#,
        ),
        ("job.name.startswith('a')", r#"no function "startswith"; the nearest is "startsWith""#),
        ("sets.contain([1], [1])", r#"the nearest is "sets.contains""#),
        (
            "job.sets.all(s, s.gpus == 8)",
            "1, column 24: == cannot be used on double and int; write 8 as 8.0",
        ),
        ("12 * job.sets[0].gpus > 1.0", "* cannot be used on int and double"),
        ("job.sets.gpus > 1.0", r#"list(Set) has no field "gpus"; go through its items"#),
        ("job.sets.size > 1", "write size() to call it"),
        (
            "job.name.contains(1)",
            "contains cannot be used on string and int; it takes string.contains(string)",
        ),
        ("job.sets.all(s, s.gpus)", "a condition must be a bool, not double"),
        ("job.name == null", "use has() for a field that may be absent"),
        ("job.name", "it must give a bool, not string"),
        ("job.name = 'a'", "1, column 10: '= ' is not expected here"),
        ("job.sets.all(s, s.gpus >", "it ends too early"),
        ("job.name.matches('(')", r#"1, column 18: "(" is not a pattern: unclosed group"#),
        ("duration('1h7d') > duration('1h')", "there is no unit for days"),
        ("name == ''", "write job.name"),
        ("oldObject.x == 1", "exists in a ValidatingAdmissionPolicy"),
        ("job.sets.all(s.gpus > 1)", "all is written as list.all(x, …)"),
        ("has(object['a-b'])", "for a key, write 'key' in a"),
        (
            "template.spec.containers[0].resources.limits.cpu <= 8",
            "<= cannot be used on string and int",
        ),
        (
            "[1].map(x, {x: x}).map(x, {x: x}).map(x, {x: x}).map(x, {x: x}).map(x, {x: x}).map(x, {x: x}) == []",
            "nested too deeply",
        ),
        ("quantity('8GB').isInteger()", r#""8GB" is not a quantity"#),
        ("variables.sets == []", r#"no variable before this is named "sets""#),
        (" ", "it is empty"),
    ];
    for (source, says) in cases {
        let error = compile(source).map(drop).expect_err(source).to_string();
        assert!(error.contains(says), "{source}: {error}");
    }
}

#[test]
fn an_error_during_evaluation_names_its_cause() {
    let cases = [
        ("object.spec.x == 1", r#"there is no field or key "spec""#),
        ("object.n / 0 == 1", "it divides by zero"),
        ("object.n", "it gave int, not a bool"),
        ("object.n.startsWith('a')", "startsWith cannot be used on int and string"),
        ("quantity(object.word).isInteger()", r#"quantity: "many" is not a quantity"#),
        ("object.word.matches(object.word + '(')", "is not a pattern"),
    ];
    for (source, says) in cases {
        let result = test(source, &json!({"n": 1, "word": "many"}));
        assert!(
            matches!(&result, Err(EvalError::Failed(it)) if it.contains(says)),
            "{source}: {result:?}"
        );
    }
}

#[test]
fn one_loop_over_a_long_list_fits_the_limit_and_always_takes_the_same_steps() {
    let source = "object.env.all(e, e.name != 'X' && !(e.?value.orValue('') in ['all', 'none']))";
    let (program, object) = (compile(source).unwrap(), many_variables());
    let (result, steps) = run(&program, &object);
    assert_eq!(result, Ok(true));
    assert!((9000..STEPS / 2).contains(&steps), "{steps}");
    assert_eq!(run(&compile(source).unwrap(), &object).1, steps);
}

/// Each of these would run for minutes, or fill the memory.
#[test]
fn whatever_grows_faster_than_its_input_passes_the_limit() {
    let doubling = |start: &str, step: &str| {
        let binds = format!("cel.bind(x, {step}, ").repeat(20);
        format!("cel.bind(x, {start}, {binds} x == x {})", ")".repeat(20))
    };
    let sources = [
        "object.env.all(a, object.env.exists_one(b, a.name == b.name))".to_owned(),
        "object.env.all(a, object.env.all(b, object.env.all(c, true))) || true".to_owned(),
        "object.env.map(a, object.env).size() > 0".to_owned(),
        "object.env.all(a, a in object.env)".to_owned(),
        "object.env.all(a, object == object)".to_owned(),
        "object.env.all(a, object.?env.hasValue())".to_owned(),
        "object.env.all(a, {'k': object}.k.env.size() > 0)".to_owned(),
        "object.env.all(a, (object.env + object.env).size() > 0)".to_owned(),
        "object.env.all(a, object.text.size() > 0)".to_owned(),
        "object.env.all(a, !object.text.matches('b'))".to_owned(),
        "object.env.all(a, !'x'.matches(a.name))".to_owned(),
        "!object.text.matches('a[ab]{900}c')".to_owned(),
        "object.env.distinct().size() > 0".to_owned(),
        "sets.equivalent(object.env, object.env)".to_owned(),
        "object.env.map(e, e.name).join(object.text) != ''".to_owned(),
        "object.text.replace('a', object.text) != ''".to_owned(),
        "object.text.findAll('a').size() > 0".to_owned(),
        "lists.range(9000000000).size() > 0".to_owned(),
        doubling("object.text", "x + x"),
        doubling("object.env", "[x, x]"),
        doubling("object", "{'a': x, 'b': x}"),
    ];
    let object = many_variables();
    for source in sources {
        assert_eq!(test(&source, &object), Err(EvalError::TooManySteps), "{source}");
    }
}

#[test]
fn a_variable_is_evaluated_only_where_it_is_read() {
    let inputs = inputs();
    let mut compiler = Compiler::new(&inputs);
    compiler.define("broken", "object.none.matches('a')").unwrap();
    compiler.define("gpus", "job.sets.map(s, s.gpus)").unwrap();
    compiler.define("isLarge", "variables.gpus.sum() >= 8.0 && job.name.matches('^t')").unwrap();
    let error = compiler.define("early", "variables.late").unwrap_err().to_string();
    assert!(error.contains(r#"no variable before this is named "late""#), "{error}");

    let outcome = |source| {
        let program = compiler.compile(source, &Type::Bool).unwrap();
        (run(&program, &json!({})).0.ok(), program.reads.input("object"))
    };
    assert_eq!(outcome("variables.isLarge"), (Some(true), false));
    assert_eq!(outcome("variables.isLarge || variables.broken"), (Some(true), true));
    assert_eq!(outcome("variables.broken"), (None, true));
    assert_eq!(outcome("[{'gpus': 1}].all(variables, variables.gpus == 1)"), (Some(true), false));
}

#[test]
fn a_field_counts_as_read_once_its_object_is_compared_or_has_lost_its_type() {
    let reads_secret = |source| compile(source).unwrap().reads.field("Set", "secret");
    assert!(!reads_secret("job.sets.filter(s, s.gpus > 0.0) != []"));
    for source in [
        "job.sets.exists(s, has(s.secret))",
        "dyn(job).sets[0].secret == ''",
        "[job, 1][0].sets[0].secret == ''",
        "(true ? job : object).sets[0].secret == ''",
        "'%s'.format([job]) == ''",
        "job.sets.all(s, s == job.sets[0])",
    ] {
        assert!(reads_secret(source), "{source}");
    }
}

/// A test's thread has the same stack as one of the server's.
#[test]
fn the_deepest_expression_fits_the_stack_and_a_deeper_one_is_refused() {
    let shapes: [fn(usize) -> String; 5] = [
        |n| format!("{}true{}", "(".repeat(n), ")".repeat(n)),
        |n| format!("job.name{} != ''", " + job.name".repeat(n)),
        |n| format!("object{}.hasValue()", ".?a".repeat(n)),
        |n| format!("{}true{}", "object.?a.orValue(".repeat(n), ")".repeat(n)),
        |n| format!("{}true{}", "[1].all(x, ".repeat(n), ")".repeat(n)),
    ];
    for shape in shapes {
        let error = compile(&shape(200)).map(drop).unwrap_err().to_string();
        assert!(error.contains("nested more than"), "{error}");
        let deepest = (10..checker::MAX_DEPTH).rev().find_map(|n| compile(&shape(n)).ok()).unwrap();
        assert!(run(&deepest, &json!({})).0.is_ok(), "{}", shape(1));
    }
}

#[test]
fn a_default_for_a_field_of_a_named_object_is_that_of_an_optional() {
    for (source, expected) in [
        ("job.sets.all(s, s.?gpus.orValue(1.0 / double(object.absent)) == 8.0)", true),
        ("job.sets.all(s, s.?secret.orValue('none') == 'none')", true),
        ("job.sets.exists(s, s.?secret.orValue('') != '')", false),
    ] {
        assert_eq!(test(source, &json!({})), Ok(expected), "{source}");
    }
}

#[test]
fn json_is_read_as_the_api_server_shows_it() {
    let text = r#"{"k": 1, "k": 2, "gone": null, "a\u0062": [null, 0.5],
        "resources": {"limits": {"cpu": 4}, "claims": 4}, "emptyDir": {"sizeLimit": 1.5}}"#;
    let source = "object == {'k': 2, 'ab': [null, 0.5], 'emptyDir': {'sizeLimit': '1.5'},
        'resources': {'limits': {'cpu': '4'}, 'claims': 4}}";
    let inputs = [("object", json::parse(text).unwrap())];
    assert_eq!(compile(source).unwrap().test(&inputs, &mut { STEPS }), Ok(true));
    assert!(json::parse(&["[".repeat(200), "]".repeat(200)].concat()).is_none());
}
