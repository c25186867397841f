//! The generated declarations, read a second time as C assertions about what Rust made of them.

use zelith_rigs::{c_function_pointer, c_type, has_c_type};

/// Statements for a C compiler. A line that says `CHECK(` must be true at compile time.
#[derive(Default)]
pub struct Facts {
    pub lines: Vec<String>,
    /// The names of the structures and unions, and of the functions.
    pub records: Vec<&'static str>,
    pub functions: Vec<&'static str>,
    /// Each tagged structure, and the name of the tag that its default holds.
    pub tags: Vec<(&'static str, &'static str)>,
}

impl Facts {
    pub fn equal(&mut self, c_expression: &str, value: u64) {
        self.lines.push(format!("CHECK(({c_expression}) == {value}ull);"));
    }

    pub fn string(&mut self, name: &str, value: &str) {
        self.lines.push(format!("CHECK(__builtin_strcmp({name}, {value:?}) == 0);"));
    }

    pub fn same_type(&mut self, c_expression: &str, rust: &str) {
        self.same_c_type(c_expression, &c_type(rust, str::to_owned));
    }

    fn same_c_type(&mut self, c_expression: &str, ty: &str) {
        self.lines.push(format!("CHECK({});", has_c_type(c_expression, ty)));
    }

    pub fn signature(&mut self, c_pointer: &str, inputs: &[&str], output: &str) {
        self.same_c_type(c_pointer, &c_function_pointer(inputs, output, str::to_owned));
    }

    pub fn layout(&mut self, name: &str, size: usize, alignment: usize) {
        // Each release of the headers may add to the end of a driver's tables.
        let check = if name.contains("_dditable_") { "TABLE_SIZE" } else { "SIZE" };
        self.lines.push(format!("CHECK({check}({name}, {size}));"));
        self.equal(&format!("_Alignof({name})"), alignment as u64);
    }

    pub fn field(&mut self, record: &str, field: &str, offset: usize, ty: &str) {
        let field = field.trim_start_matches("r#");
        // The tables of tables are laid out afresh in each release, and no driver is handed one.
        if record.ends_with("dditable_driver_t")
            || record.matches('_').count() == 2 && record.ends_with("_dditable_t")
        {
            self.lines.push(format!("CHECK(NEWER || offsetof({record}, {field}) == {offset});"));
        } else {
            self.equal(&format!("offsetof({record}, {field})"), offset as u64);
        }
        self.same_type(&format!("(({record} *)0)->{field}"), ty);
    }
}

macro_rules! layout {
    ($facts:ident, $name:ident) => {
        $facts.layout(stringify!($name), size_of::<$name>(), align_of::<$name>())
    };
}

macro_rules! record {
    ($facts:ident, $name:ident { $($field:ident: $type:ty,)* }) => {
        layout!($facts, $name);
        $facts.records.push(stringify!($name));
        $($facts.field(stringify!($name), stringify!($field), std::mem::offset_of!($name, $field), stringify!($type));)*
    };
}

macro_rules! modules {
    ($($module:ident,)*) => {
        $(mod $module;)*
        pub fn collect(facts: &mut crate::facts::Facts) {
            $($module::collect(facts);)*
        }
    };
}

macro_rules! api {
    ($($function:ident: $pointer:ident,)*) => {
        pub struct Api;

        impl Api {
            pub const POINTERS: &[(&str, &str)] = &[$((stringify!($function), stringify!($pointer))),*];
        }
    };
}

macro_rules! bindings {
    (
        $(constants { $($constant:ident: $_type:ty = $_number:literal;)* })?
        $(strings { $($string:ident = $_text:literal;)* })?
        $(handles { $($handle:ident;)* })?
        $(aliases { $($alias:ident = $_aliased:ty;)* })?
        $(enums { $($enum:ident { $($variant:ident = $_value:literal,)* })* })?
        $(structs { $($struct:ident $(= $tag:ident)? { $($fields:tt)* })* })?
        $(unions { $($union:ident { $($members:tt)* })* })?
        $(pointers { $($pointer:ident($($input:ty),*) -> $output:ty;)* })?
        $(functions { $($function:ident($($_argument:ident: $type:ty),*) -> $result:ty;)* })?
    ) => {
        pub fn collect(facts: &mut crate::facts::Facts) {
            #[allow(unused_imports)]
            use zelith_sys::*;
            $($(facts.equal(stringify!($constant), $constant.try_into().unwrap());)*)?
            $($(facts.string(stringify!($string), $string);)*)?
            $($(layout!(facts, $handle);)*)?
            $($(layout!(facts, $alias);)*)?
            $($(
                layout!(facts, $enum);
                $(facts.equal(stringify!($variant), $variant.0.into());)*
            )*)?
            $($(
                record!(facts, $struct { $($fields)* });
                $(
                    assert_eq!($struct::default().stype, $tag);
                    facts.tags.push((stringify!($struct), stringify!($tag)));
                )?
            )*)?
            $($(record!(facts, $union { $($members)* });)*)?
            $($(facts.signature(stringify!($pointer), &[$(stringify!($input)),*], stringify!($output));)*)?
            $($(
                facts.signature(concat!("&", stringify!($function)), &[$(stringify!($type)),*], stringify!($result));
                facts.functions.push(stringify!($function));
            )*)?
        }
    };
}
