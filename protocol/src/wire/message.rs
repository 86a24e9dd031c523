//! The macro that turns a list of fields into a struct and its codec.

/// Declares structures of the protocol, stating each field once, in wire order.
///
/// ```text
/// name: Type [versions] null [versions] shown (function) = default,
/// ```
///
/// All after the type is optional. A field with no `[versions]` is in every version that its structure is in. An
/// `Option` may be null in every version unless `null [versions]` narrows that. `shown` stands between a secret and
/// `Debug`. A `tagged` block lists the tagged fields as `tag => field`; one that holds its default is not written.
macro_rules! message {
    ($(
        $(#[$doc:meta])+
        $name:ident {$(
            $(#[$field_doc:meta])*
            $field:ident: $ty:ident $(<$arg:ty>)? $([$versions:pat])? $(null [$nullable:pat])?
                $(shown ($shown:path))? $(= $default:expr)?,
        )*} $(tagged {$(
            $(#[$tagged_doc:meta])*
            $tag:literal => $tagged:ident: $tagged_ty:ident $(<$tagged_arg:ty>)? [$tagged_versions:pat]
                $(= $tagged_default:expr)?,
        )*})?
    )*) => {$(
        $(#[$doc])*
        #[derive(Clone, PartialEq)]
        #[non_exhaustive]
        pub struct $name {
            $(
                $(#[$field_doc])*
                #[doc = message!(@versions $($versions)?)]
                $(#[doc = concat!("Null only in versions `", stringify!($nullable), "`.")])?
                $(#[doc = concat!("Defaults to `", stringify!($default), "`.")])?
                pub $field: $ty $(<$arg>)?,
            )*
            $($(
                $(#[$tagged_doc])*
                #[doc = message!(@versions $tagged_versions)]
                $(#[doc = concat!("Defaults to `", stringify!($tagged_default), "`.")])?
                pub $tagged: $tagged_ty $(<$tagged_arg>)?,
            )*)?
            /// Tagged fields that have no name here. Only flexible versions carry them.
            pub unknown_tags: $crate::UnknownTags,
        }

        impl $name {
            $(message!(@setter $field: $ty $(<$arg>)?);)*
            $($(message!(@setter $tagged: $tagged_ty $(<$tagged_arg>)?);)*)?
        }

        impl Default for $name {
            fn default() -> Self {
                Self {
                    $($field: message!(@default $($default)?),)*
                    $($($tagged: message!(@default $($tagged_default)?),)*)?
                    unknown_tags: Default::default(),
                }
            }
        }

        impl std::fmt::Debug for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                let mut out = f.debug_struct(stringify!($name));
                $(out.field(stringify!($field), &message!(@shown &self.$field $(, $shown)?));)*
                $($(out.field(stringify!($tagged), &$crate::wire::Shown(&self.$tagged));)*)?
                if !self.unknown_tags.is_empty() {
                    out.field("unknown_tags", &self.unknown_tags);
                }
                out.finish()
            }
        }

        impl $crate::wire::Field for $name {
            fn encode(&self, writer: &mut $crate::wire::Writer) -> Result<(), $crate::wire::Fault> {
                $(if message!(@has writer.version $(, $versions)?) {
                    $(message!(@check_null $name.$field, self.$field, writer.version, $nullable);)?
                    self.$field.encode(writer).map_err(message!(@at $name.$field))?;
                })*
                if !writer.flexible {
                    return Ok(());
                }
                let tags = &self.unknown_tags;
                $(let tags = &{
                    let mut tags = tags.clone();
                    $(
                        let default: $tagged_ty $(<$tagged_arg>)? = message!(@default $($tagged_default)?);
                        if matches!(writer.version, $tagged_versions) && self.$tagged != default {
                            tags.insert_field($tag, &self.$tagged, writer.version)
                                .map_err(message!(@at $name.$tagged))?;
                        }
                    )*
                    tags
                };)?
                tags.encode(writer).map_err(message!(@at $name.unknown_tags))
            }

            fn decode(reader: &mut $crate::wire::Reader<'_>) -> Result<Self, $crate::wire::Fault> {
                use $crate::wire::Field;
                let mut this = Self::default();
                $(if message!(@has reader.version $(, $versions)?) {
                    this.$field = Field::decode(reader).map_err(message!(@at $name.$field))?;
                    $(message!(@check_null $name.$field, this.$field, reader.version, $nullable);)?
                })*
                if reader.flexible {
                    this.unknown_tags = $crate::UnknownTags::decode(reader, |_tag, _value| {
                        $($(if _tag == $tag && matches!(_value.version, $tagged_versions) {
                            this.$tagged = Field::decode(_value).map_err(message!(@at $name.$tagged))?;
                            return Ok(true);
                        })*)?
                        Ok(false)
                    })
                    .map_err(message!(@at $name.unknown_tags))?;
                }
                Ok(this)
            }
        }
    )*};

    (@versions) => { "In all versions." };
    (@versions $versions:pat) => { concat!("In versions `", stringify!($versions), "`.") };

    (@default) => { Default::default() };
    (@default $default:expr) => { $default };

    (@shown $value:expr) => { $crate::wire::Shown($value) };
    (@shown $value:expr, $shown:path) => { $shown($value) };

    (@has $version:expr) => { true };
    (@has $version:expr, $versions:pat) => { matches!($version, $versions) };

    (@at $name:ident.$field:ident) => {
        |fault: $crate::wire::Fault| fault.at(concat!(stringify!($name), ".", stringify!($field)))
    };

    (@check_null $name:ident.$field:ident, $value:expr, $version:expr, $nullable:pat) => {
        if $value.is_none() && !matches!($version, $nullable) {
            return Err($crate::wire::Fault::new($crate::wire::Cause::Null)).map_err(message!(@at $name.$field));
        }
    };

    // Numbers and vectors take their own type, so that literals and `collect()` need no annotation.
    (@setter $field:ident: String) => { message!(@set $field, impl Into<String>, Into::into); };
    (@setter $field:ident: Bytes) => { message!(@set $field, impl Into<bytes::Bytes>, Into::into); };
    (@setter $field:ident: Option<$arg:ty>) => { message!(@set $field, impl Into<Option<$arg>>, Into::into); };
    (@setter $field:ident: $ty:ty) => { message!(@set $field, $ty, std::convert::identity); };

    (@set $field:ident, $parameter:ty, $convert:path) => {
        #[doc = concat!("Sets [`", stringify!($field), "`](field@Self::", stringify!($field), ").")]
        #[must_use]
        pub fn $field(mut self, value: $parameter) -> Self {
            self.$field = $convert(value);
            self
        }
    };
}

pub(crate) use message;
