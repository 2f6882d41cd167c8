//! Reading a JSON schema: references are followed, `allOf` is merged, and unions become lists of [`Branch`]es.

use std::cell::OnceCell;
use std::collections::{BTreeSet, HashMap, HashSet};
use std::rc::Rc;
use std::time::Instant;

use percent_encoding::percent_decode_str;
use serde_json::Value;

use super::branch::{Branch, Types};
use super::pattern::Pattern;

/// Validation keywords that the grammar does not enforce. Any unknown keyword is an annotation.
const UNSUPPORTED: &str = "uniqueItems contains if dependencies dependentRequired dependentSchemas unevaluatedItems \
    unevaluatedProperties $dynamicRef $recursiveRef";
/// How deep references and unions may nest before a property or an item is reached.
const MAX_DEPTH: usize = 64;
/// Branches that may be visited to read the schema of one value. Unions within `allOf` multiply.
const MAX_VISITS: usize = 1 << 16;
/// Branches of a `oneOf` that are compared in pairs, to show that they exclude each other.
const MAX_COMPARED: usize = 256;

/// The alternatives for one value. Equal lists of schemas give the same allocation.
pub(super) type Branches<'a> = Rc<[Branch<'a>]>;

/// A whole schema, while it is being compiled.
pub(super) struct Schema<'a> {
    root: &'a Value,
    /// Whether anything that is not enforced is an error.
    pub is_strict: bool,
    /// After this time nothing more is read, and all results are meaningless.
    deadline: Instant,
    /// The keywords that the grammar does not enforce somewhere.
    pub unenforced: BTreeSet<&'static str>,
    /// The memoized results of [`branches`](Self::branches), by the addresses of the schemas that were read together.
    read: HashMap<Vec<*const Value>, Branches<'a>>,
    /// Subschemas by their `$id`, and by `#` and their `$anchor`.
    named: OnceCell<HashMap<String, &'a Value>>,
}

/// The properties of an object.
pub(super) struct Properties<'a> {
    pub required: Vec<(&'a str, Branches<'a>)>,
    /// The optional properties. One that has no branches is forbidden.
    pub optional: Vec<(&'a str, Branches<'a>)>,
    pub patterns: Vec<(Pattern, Branches<'a>)>,
    /// The values allowed for names that are not listed and match no pattern.
    pub additional: Branches<'a>,
}

/// The state of the recursion through references and unions, which finds cycles and bounds the work.
#[derive(Default)]
struct Walk {
    path: Vec<*const Value>,
    visits: usize,
}

impl<'a> Schema<'a> {
    pub fn new(root: &'a Value, is_strict: bool, deadline: Instant) -> Self {
        Self {
            root,
            is_strict,
            deadline,
            unenforced: BTreeSet::new(),
            read: HashMap::new(),
            named: OnceCell::new(),
        }
    }

    /// The values that satisfy all of some subschemas.
    pub fn branches(&mut self, schemas: impl IntoIterator<Item = &'a Value>) -> Branches<'a> {
        let schemas = Vec::from_iter(schemas.into_iter().map(|schema| self.without_aliases(schema)));
        let key = Vec::from_iter(schemas.iter().map(|&schema| std::ptr::from_ref(schema)));
        if let Some(known) = self.read.get(&key) {
            return known.clone();
        }
        // A `oneOf` looks at its properties, which may lead back here. Until it is read, the value may be anything.
        self.read.insert(key.clone(), Rc::new([Branch::ANY]));
        let mut walk = Walk::default();
        let mut branches = vec![Branch::ANY];
        for schema in schemas {
            branches = self.narrow(branches, schema, &mut walk);
        }
        self.read.insert(key.clone(), branches.into());
        self.read[&key].clone()
    }

    /// The properties of a branch's objects. `None` if it has none, since a required property can have no value.
    pub fn properties(&mut self, branch: &Branch<'a>) -> Option<Properties<'a>> {
        // For each part, its pattern properties.
        let mut patterns = Vec::new();
        for part in &branch.parts {
            let listed = part["patternProperties"].as_object().into_iter().flatten();
            let parsed = listed.map(|(pattern, schema)| Some((Pattern::parse(pattern)?, schema)));
            patterns.push(parsed.collect::<Option<Vec<_>>>());
        }
        if patterns.iter().any(Option::is_none) {
            self.unenforced.insert("patternProperties");
        }
        // A part with a pattern that cannot be read says nothing of other names.
        let readable = || branch.parts.iter().zip(&patterns).filter(|(_, patterns)| patterns.is_some());
        let additional = |except: Option<&'a Value>| {
            let others = readable().filter(move |(part, _)| !except.is_some_and(|e| std::ptr::eq(e, **part)));
            others.filter_map(|(&part, _)| part.get("additionalProperties"))
        };
        let schemas_for = |name: &str| {
            let mut schemas = Vec::new();
            for (&part, patterns) in branch.parts.iter().zip(&patterns) {
                let matching = patterns.iter().flatten().filter(|(pattern, _)| pattern.matches(name));
                let count = schemas.len();
                schemas.extend(part["properties"].get(name).into_iter().chain(matching.map(|entry| entry.1)));
                if schemas.len() == count && patterns.is_some() {
                    schemas.extend(part.get("additionalProperties"));
                }
            }
            schemas
        };

        let mut properties = Properties {
            required: Vec::new(),
            optional: Vec::new(),
            patterns: Vec::new(),
            additional: self.branches(additional(None)),
        };
        let required: HashSet<_> = required_names(branch).collect();
        let listed = branch.keyword("properties").filter_map(Value::as_object).flat_map(|map| map.keys());
        let mut seen = HashSet::new();
        for name in listed.map(String::as_str).chain(required_names(branch)).filter(|&name| seen.insert(name))
        {
            if Instant::now() >= self.deadline {
                return None;
            }
            let values = self.branches(schemas_for(name));
            match required.contains(name) {
                true if values.is_empty() => return None,
                true => properties.required.push((name, values)),
                false => properties.optional.push((name, values)),
            }
        }
        for (&part, patterns) in readable() {
            for (pattern, schema) in patterns.iter().flatten() {
                let values = self.branches(additional(Some(part)).chain([*schema]));
                properties.patterns.push((pattern.clone(), values));
            }
        }
        Some(properties)
    }

    /// The schema of the item at an index of a branch's arrays.
    pub fn item(&mut self, branch: &Branch<'a>, index: usize) -> Branches<'a> {
        self.branches(branch.parts.iter().filter_map(|part| {
            let (tuple, rest) = tuple_of(part);
            tuple.get(index).or(rest)
        }))
    }

    fn narrow(&mut self, branches: Vec<Branch<'a>>, schema: &'a Value, walk: &mut Walk) -> Vec<Branch<'a>> {
        let negates_all =
            schema["not"] == true || schema["not"].as_object().is_some_and(|not| not.is_empty());
        if branches.is_empty() || *schema == false || negates_all || Instant::now() >= self.deadline {
            return Vec::new();
        }
        walk.visits += branches.len();
        if walk.path.len() > MAX_DEPTH || walk.path.contains(&std::ptr::from_ref(schema)) {
            self.unenforced.insert("$ref");
            return branches;
        }
        self.note_unsupported(schema);

        // OpenAPI's `nullable` adds null, whatever the other keywords say.
        let is_nullable = schema["nullable"] == true;
        let nulls = branches.iter().filter(|_| is_nullable).cloned();
        let nulls = Vec::from_iter(nulls.filter_map(|branch| branch.restricted_to(Types::NULL)));
        let mut branches = Vec::from_iter(branches.into_iter().filter_map(|branch| branch.and(schema)));

        walk.path.push(schema);
        let referent = self.referent(schema);
        if referent.is_none() && schema.get("$ref").is_some() {
            self.unenforced.insert("$ref");
        }
        for part in referent.into_iter().chain(schema["allOf"].as_array().into_iter().flatten()) {
            if walk.visits > MAX_VISITS {
                self.unenforced.insert("allOf");
                break;
            }
            branches = self.narrow(branches, part, walk);
        }
        for union in ["anyOf", "oneOf"] {
            let Some(options) = schema[union].as_array() else { continue };
            if walk.visits + options.len() * branches.len() > MAX_VISITS {
                self.unenforced.insert(union);
                continue;
            }
            let options =
                Vec::from_iter(options.iter().map(|option| self.narrow(branches.clone(), option, walk)));
            // Lenient schemas take `oneOf` for `anyOf`, as nearly all of their authors do.
            if union == "oneOf" && self.is_strict && !self.are_exclusive(&options) {
                self.unenforced.insert(union);
            }
            branches = options.concat();
        }
        walk.path.pop();
        branches.extend(nulls);
        branches
    }

    fn note_unsupported(&mut self, schema: &Value) {
        let applies =
            |keyword: &&str| schema.get(keyword).is_some_and(|value| value.is_boolean() == (value == true));
        self.unenforced.extend(UNSUPPORTED.split(' ').chain(["not"]).filter(applies));
        if schema.get("type").is_some_and(|names| Types::named(names).is_none()) {
            self.unenforced.insert("type");
        }
    }

    /// Whether no value is in two of the options, as in a discriminated union.
    fn are_exclusive(&mut self, options: &[Vec<Branch<'a>>]) -> bool {
        if options.iter().map(Vec::len).sum::<usize>() > MAX_COMPARED {
            return false;
        }
        let mut earlier: Vec<(&Branch, Option<Properties>)> = Vec::new();
        for option in options {
            let described = Vec::from_iter(option.iter().map(|branch| (branch, self.properties(branch))));
            let excludes = |(a, a_properties): &(&Branch, Option<Properties>),
                            (b, b_properties): &(&Branch, Option<Properties>)| {
                let only_objects = a.types == Types::OBJECT || b.types == Types::OBJECT;
                let both = a_properties.as_ref().zip(b_properties.as_ref());
                a.excludes(b) || (only_objects && both.is_none_or(|(a, b)| a.exclude(b) || b.exclude(a)))
            };
            if Instant::now() >= self.deadline
                || !described.iter().all(|new| earlier.iter().all(|old| excludes(new, old)))
            {
                return false;
            }
            earlier.extend(described);
        }
        true
    }

    /// Follows a schema that is only a reference, so that a definition is read once however often it is used.
    fn without_aliases(&self, schema: &'a Value) -> &'a Value {
        let is_alias = |schema: &Value| {
            let mut keywords = schema.as_object().into_iter().flat_map(|map| map.keys());
            keywords.all(|keyword| ["$ref", "description", "title", "default"].contains(&keyword.as_str()))
        };
        let follow = |schema: &&'a Value| self.referent(schema).filter(|_| is_alias(schema));
        std::iter::successors(Some(schema), follow).take(MAX_DEPTH).last().unwrap_or(schema)
    }

    /// What a schema's `$ref` leads to, within the root.
    fn referent(&self, schema: &Value) -> Option<&'a Value> {
        let reference = percent_decode_str(schema["$ref"].as_str()?).decode_utf8().ok()?;
        let (id, fragment) = reference.split_once('#').unwrap_or((&reference, ""));
        let named = |name: &str| self.named.get_or_init(|| named_within(self.root)).get(name).copied();
        if !fragment.is_empty() && !fragment.starts_with('/') {
            return named(&format!("#{fragment}"));
        }
        if id.is_empty() { self.root } else { named(id)? }.pointer(fragment)
    }
}

impl Properties<'_> {
    /// Whether one of the required properties has only values that the other object cannot have under that name.
    fn exclude(&self, other: &Self) -> bool {
        self.required.iter().any(|(name, ours)| {
            let listed = other.required.iter().chain(&other.optional).find(|(listed, _)| listed == name);
            let theirs =
                listed.map(|(_, values)| values).or(other.patterns.is_empty().then_some(&other.additional));
            theirs.is_some_and(|theirs| ours.iter().all(|a| theirs.iter().all(|b| a.excludes(b))))
        })
    }
}

fn required_names<'a>(branch: &Branch<'a>) -> impl Iterator<Item = &'a str> {
    branch.keyword("required").filter_map(Value::as_array).flatten().filter_map(Value::as_str)
}

/// The schemas of an array's first items, and that of the rest. Before draft 2020, `items` held the first.
pub(super) fn tuple_of(schema: &Value) -> (&[Value], Option<&Value>) {
    match schema["items"].as_array() {
        Some(tuple) => (tuple, schema.get("additionalItems")),
        None => (schema["prefixItems"].as_array().map_or(&[], Vec::as_slice), schema.get("items")),
    }
}

fn named_within(root: &Value) -> HashMap<String, &Value> {
    let mut named = HashMap::new();
    let mut pending = vec![root];
    while let Some(value) = pending.pop() {
        named.extend(value["$id"].as_str().map(|id| (id.to_owned(), value)));
        named.extend(value["$anchor"].as_str().map(|anchor| (format!("#{anchor}"), value)));
        pending.extend(value.as_array().into_iter().flatten());
        pending.extend(value.as_object().into_iter().flat_map(|map| map.values()));
    }
    named
}
