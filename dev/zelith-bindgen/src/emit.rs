//! Writes declarations as input for the macros of `zelith-sys`.

use std::collections::{BTreeMap, HashSet};

use anyhow::{Result, ensure};

use crate::layout::{BANNER, block, section};
use crate::parse::{Item, Region, Signature, Variable};

/// Structures whose tag is not simply their name in capitals.
const IRREGULAR_TAGS: &str = "
    ze_command_list_append_launch_kernel_param_cooperative_desc_t COMMAND_LIST_APPEND_PARAM_COOPERATIVE_DESC
    ze_context_power_saving_hint_exp_desc_t POWER_SAVING_HINT_EXP_DESC
    ze_device_cache_line_size_ext_t DEVICE_CACHELINE_SIZE_EXT
    ze_device_pitched_alloc_exp_properties_t PITCHED_ALLOC_DEVICE_EXP_PROPERTIES
    ze_event_pool_counter_based_exp_desc_t COUNTER_BASED_EVENT_POOL_EXP_DESC
    ze_external_memory_export_win32_handle_t EXTERNAL_MEMORY_EXPORT_WIN32
    ze_external_memory_import_win32_handle_t EXTERNAL_MEMORY_IMPORT_WIN32
    ze_image_bindless_exp_desc_t BINDLESS_IMAGE_EXP_DESC
    ze_image_memory_properties_exp_t IMAGE_MEMORY_EXP_PROPERTIES
    ze_image_pitched_exp_desc_t PITCHED_IMAGE_EXP_DESC
    ze_kernel_allocation_exp_properties_t KERNEL_ALLOCATION_PROPERTIES
    ze_kernel_max_group_size_properties_ext_t KERNEL_MAX_GROUP_SIZE_EXT_PROPERTIES
    ze_validate_runtime_requirements_output_t RUNTIME_REQUIREMENTS_OUTPUT
    zes_mem_page_offline_state_exp_t MEMORY_PAGE_OFFLINE_STATE_EXP
    zet_export_dma_buf_exp_properties_t EXPORT_DMA_EXP_PROPERTIES";

/// The sections of a `bindings!` invocation, in the order in which the macro takes them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Section {
    Constants,
    Strings,
    Handles,
    Aliases,
    Enums,
    Structs,
    Unions,
    Pointers,
    Functions,
}

/// Returns each file's path under `generated` and its text.
pub fn files(apis: &[(&str, Vec<Region>)]) -> Result<Vec<(String, String)>> {
    let mut enumerators = HashSet::new();
    let mut table = String::new();
    let regions = apis.iter().flat_map(|(_, regions)| regions);
    for item in regions.flat_map(|region| &region.items) {
        match item {
            Item::Enum(_, values) => enumerators.extend(values.iter().map(|(name, _)| &**name)),
            Item::Function(Signature { name, .. }) if !is_driver_export(name) => {
                table += &format!("    {name}: {},\n", pointer_type(name));
            }
            _ => {}
        }
    }

    let mut files = vec![("api.rs".into(), format!("{BANNER}api! {{\n{table}}}\n"))];
    for (prefix, regions) in apis {
        let mut modules = String::new();
        for region in regions {
            let module = module_name(&region.name);
            modules += &format!("    {module},\n");
            let text = bindings(&region.items, &enumerators)?;
            files.push((format!("{prefix}/{module}.rs"), text));
        }
        let text = format!("{BANNER}modules! {{\n{modules}}}\n");
        files.push((format!("{prefix}/mod.rs"), text));
    }
    let prefixes: Vec<_> = apis.iter().map(|(prefix, _)| *prefix).collect();
    let root = format!("mod api;\npub use api::Api;\nmodules! {{ {}, }}", prefixes.join(", "));
    files.push(("mod.rs".into(), format!("{BANNER}{root}\n")));
    Ok(files)
}

fn bindings(items: &[Item], enumerators: &HashSet<&str>) -> Result<String> {
    let mut sections = BTreeMap::<Section, Vec<String>>::new();
    let mut add = |kind, entry| sections.entry(kind).or_default().push(entry);
    for item in items {
        match item {
            Item::Number(name, value) => {
                let ty = match value {
                    &u64::MAX => "u64",
                    _ if name.ends_with("_INDEX") => "u32",
                    _ => "usize",
                };
                add(Section::Constants, format!("{name}: {ty} = {value};"));
            }
            Item::Text(name, text) => add(Section::Strings, format!("{name} = {text};")),
            Item::Handle(name) => add(Section::Handles, format!("{name};")),
            Item::Alias(Variable { name, ty }) => add(Section::Aliases, format!("{name} = {ty};")),
            // Bits stay plain integers, so that they combine with `|` into their `_flags_t`.
            Item::Enum(name, values) if name.ends_with("_flag_t") => {
                add(Section::Aliases, format!("{name} = u32;"));
                for (bit, value) in values {
                    add(Section::Constants, format!("{bit}: u32 = {value:#x};"));
                }
            }
            Item::Enum(name, values) => {
                let lines = values.iter().map(|(name, value)| format!("{name} = {value:#x}"));
                add(Section::Enums, block(name, lines));
            }
            Item::Struct(name, fields) => {
                let head = match tag(name, fields, enumerators)? {
                    Some(tag) => format!("{name} = {tag}"),
                    None => name.clone(),
                };
                add(Section::Structs, block(&head, fields.iter().map(declare)));
            }
            Item::Union(name, fields) => {
                add(Section::Unions, block(name, fields.iter().map(declare)))
            }
            Item::FunctionPointer(Signature { name, parameters, result }) => {
                let types: Vec<_> = parameters.iter().map(|parameter| &*parameter.ty).collect();
                add(Section::Pointers, format!("{name}({}) -> {result};", types.join(", ")));
            }
            Item::Function(Signature { name, .. }) if is_driver_export(name) => {}
            Item::Function(Signature { name, parameters, result }) => {
                let list: Vec<_> = parameters.iter().map(declare).collect();
                add(Section::Functions, format!("{name}({}) -> {result};", list.join(", ")));
            }
        }
    }
    let mut text = format!("{BANNER}bindings! {{\n");
    for (kind, entries) in sections {
        text += &section(&format!("{kind:?}").to_lowercase(), &entries);
    }
    Ok(text + "}\n")
}

fn declare(Variable { name, ty }: &Variable) -> String {
    format!("{name}: {ty}")
}

/// The value of a structure's `stype`. The base structures stand for any other, and have none.
fn tag(name: &str, fields: &[Variable], enumerators: &HashSet<&str>) -> Result<Option<String>> {
    if fields.first().is_none_or(|field| field.name != "stype") || name.contains("_base_") {
        return Ok(None);
    }
    let (prefix, rest) = name.split_once('_').unwrap_or_default();
    let mut irregular = IRREGULAR_TAGS.split_whitespace();
    let stem = irregular
        .find(|word| *word == name)
        .and_then(|_| irregular.next())
        .unwrap_or(rest.trim_end_matches("_t"));
    let tag = format!("{prefix}_structure_type_{stem}").to_uppercase();
    ensure!(
        enumerators.contains(&*tag),
        "{name} has no tag {tag}: add its real one to IRREGULAR_TAGS"
    );
    Ok(Some(tag))
}

/// Drivers export these for the loader. Applications never call them.
fn is_driver_export(function: &str) -> bool {
    function.ends_with("ProcAddrTable")
}

/// `zeInit` becomes `ze_pfnInit_t`.
fn pointer_type(function: &str) -> String {
    let (prefix, rest) = function.split_at(function.find(char::is_uppercase).unwrap_or(0));
    format!("{prefix}_pfn{rest}_t")
}

/// `deviceLUID` becomes `device_luid`, and `PCIProperties` becomes `pci_properties`.
fn module_name(region: &str) -> String {
    if region == "virtual" {
        return "virtual_memory".into();
    }
    let letters: Vec<char> = region.chars().collect();
    let is_lower = |at: usize| letters.get(at).is_some_and(char::is_ascii_lowercase);
    let mut name = String::new();
    for (at, letter) in letters.iter().enumerate() {
        if at > 0 && letter.is_ascii_uppercase() && (is_lower(at - 1) || is_lower(at + 1)) {
            name.push('_');
        }
        name.push(letter.to_ascii_lowercase());
    }
    name
}
