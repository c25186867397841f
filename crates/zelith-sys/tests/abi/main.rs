//! Checks the bindings against a C compiler and the real headers.

#[macro_use]
mod facts;
#[rustfmt::skip]
#[path = "../../src/generated/mod.rs"]
mod generated;

use std::fs;

use facts::Facts;
use zelith_rigs::{Rig, check_source, level_zero_headers};
use zelith_sys::*;

/// The headers that the bindings were generated from. Newer ones declare more.
const GENERATED_FROM: ze_api_version_t = ZE_API_VERSION_1_17;
const HEADERS: [&str; 6] =
    ["ze_api.h", "zes_api.h", "zet_api.h", "ze_ddi.h", "zes_ddi.h", "zet_ddi.h"];

fn all_facts() -> Facts {
    let mut facts = Facts::default();
    generated::collect(&mut facts);
    for (function, pointer) in generated::Api::POINTERS {
        facts.same_type(&format!("&{function}"), pointer);
    }
    facts
}

fn header_text() -> String {
    HEADERS.map(|name| fs::read_to_string(level_zero_headers().join(name)).unwrap()).concat()
}

/// Returns the compiler's complaints, if it has any.
fn compile(facts: &Facts) -> Result<(), String> {
    let includes = HEADERS.map(|header| format!("#include <{header}>\n")).concat();
    let source = format!(
        "{includes}
        #define CHECK(fact) _Static_assert(fact, #fact)
        #define NEWER (ZE_API_VERSION_CURRENT > {})
        #define SIZE(type, size) (sizeof(type) == size)
        #define TABLE_SIZE(type, size) (NEWER ? sizeof(type) >= size : SIZE(type, size))
        {}\n",
        GENERATED_FROM.0,
        facts.lines.join("\n")
    );
    check_source("cc", &source, &[&level_zero_headers()])
}

#[test]
fn c_agrees_on_every_size_alignment_offset_type_and_constant() {
    let facts = all_facts();
    compile(&facts).unwrap_or_else(|complaints| panic!("{complaints}"));
    println!("{} facts about {} records", facts.lines.len(), facts.records.len());
}

#[test]
fn c_disagrees_with_each_kind_of_falsehood() {
    let mut facts = Facts::default();
    facts.equal("ZE_STRUCTURE_TYPE_CONTEXT_DESC", 1);
    facts.string("ZE_EU_COUNT_EXT_NAME", "ZE_extension_eu_counts");
    facts.layout("ze_context_desc_t", 20, 4);
    facts.field("ze_context_desc_t", "pNext", 4, "*mut c_void");
    facts.signature("&zeInit", &["u64"], "ze_result_t");
    let complaints = compile(&facts).unwrap_err();
    assert_eq!(complaints.matches("error: static").count(), facts.lines.len(), "{complaints}");
}

#[test]
fn nothing_in_the_headers_is_left_out() {
    let text = header_text();
    let count = |start: &str| {
        text.lines().filter(|line| line.starts_with(start) && !line.contains(';')).count()
    };
    let declared = (count("typedef struct _") + count("typedef union _"), count("ZE_APIEXPORT"));
    let facts = all_facts();
    let bound = (facts.records.len(), facts.functions.len());
    let is_newer = text.contains(&format!("ZE_API_VERSION_1_{} ", GENERATED_FROM.minor() + 1));
    assert!(bound == declared || is_newer && bound < declared, "{bound:?} of {declared:?}");
}

#[test]
fn each_default_tag_is_the_one_that_the_header_gives_its_structure() {
    let text = header_text();
    let tags = all_facts().tags;
    assert!(tags.len() > 150);
    for (structure, tag) in tags {
        // Each tag's comment names its structure, in one case by an alias.
        let (_, rest) = text.split_once(&format!("    {tag} = ")).unwrap();
        let comment = rest.split("\n    ZE").next().unwrap();
        let named =
            structure.replace("max_group_size_properties_ext", "max_group_size_ext_properties");
        assert!(comment.contains(&format!("::{named}")), "{structure} has {tag}: {comment}");
    }
}

#[test]
fn a_function_that_an_old_loader_lacks_is_an_error() {
    Rig::simulated("bmg").old_loader().run(|| {
        let api = Api::get().unwrap();
        assert!(api.zeInit.is_some() && api.zesInit.is_none());
        // SAFETY: neither function takes a pointer.
        let results = unsafe { [api.zeInit(0), api.zesInit(0)] };
        assert_eq!(results, [ZE_RESULT_SUCCESS, ZE_RESULT_ERROR_UNSUPPORTED_FEATURE]);
    });
}

#[test]
fn results_print_by_name_and_unknown_ones_by_number() {
    assert_eq!(format!("{:?}", ze_result_t(0x7000_0001)), "ZE_RESULT_ERROR_DEVICE_LOST");
    assert_eq!(format!("{:?}", ze_result_t(0x1234)), "0x1234");
    assert_eq!(text(&[104, 105, 0, 33]), "hi");
    assert_eq!(text(&[104, 105]), "hi");
}
