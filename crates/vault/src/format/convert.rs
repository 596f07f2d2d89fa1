//! Conversions between stored types and domain types.

use std::collections::{BTreeMap, BTreeSet};
use std::str::FromStr;
use std::sync::Arc;

use super::{Boxed, Hex, Value};

/// The stored form of `Domain`.
pub trait Stored<Domain> {
    fn store(domain: &Domain) -> Self;
    /// `None` if the domain type refuses the value.
    fn load(&self) -> Option<Domain>;
}

/// Declares stored types, each with its conversions from and to `module::Name`.
macro_rules! stored {
    (
        $(enum $enum_in:ident::$enum:ident { $($variant:ident $(($it:ident: $inner:ty))?),+ })+
        $(struct $struct_in:ident::$struct:ident {
            $($field:ident: $type:ty $([omit if $empty:literal])?),+ $(,)?
        })+
    ) => {
        $(
            #[derive(Serialize, Deserialize)]
            #[serde(rename_all = "snake_case")]
            enum $enum { $($variant $(($inner))?),+ }

            impl Stored<$enum_in::$enum> for $enum {
                fn store(domain: &$enum_in::$enum) -> Self {
                    use $enum_in::$enum as Domain;
                    match domain {
                        $(Domain::$variant $(($it))? => Self::$variant $((Stored::store($it)))?),+
                    }
                }

                fn load(&self) -> Option<$enum_in::$enum> {
                    Some(match self {
                        $(Self::$variant $(($it))? => $enum_in::$enum::$variant $(($it.load()?))?),+
                    })
                }
            }
        )+
        $(
            #[derive(Serialize, Deserialize)]
            #[serde(deny_unknown_fields)]
            struct $struct { $($(#[serde(default, skip_serializing_if = $empty)])? $field: $type),+ }

            impl Stored<$struct_in::$struct> for $struct {
                fn store($struct_in::$struct { $($field),+ }: &$struct_in::$struct) -> Self {
                    Self { $($field: Stored::store($field)),+ }
                }

                fn load(&self) -> Option<$struct_in::$struct> {
                    Some($struct_in::$struct { $($field: self.$field.load()?),+ })
                }
            }
        )+

        /// Every variant and field, since a sample's JSON would not show a new one that is omitted.
        #[cfg(test)]
        const MEMBERS: &[&str] = &[
            $($(concat!(stringify!($enum), "::", stringify!($variant)),)+)+
            $($(concat!(stringify!($struct), ".", stringify!($field)),)+)+
        ];
    };
}
pub(super) use stored;

/// Names the variant of each stored enum that a missing field stands for.
macro_rules! omitted {
    ($($enum:ident::$variant:ident),+) => {$(
        impl Default for $enum {
            fn default() -> Self {
                Self::$variant
            }
        }

        impl $enum {
            fn is_default(&self) -> bool {
                matches!(self, Self::$variant)
            }
        }
    )+};
}
pub(super) use omitted;

/// `[GENERICS] Stored: Domain`, then how to store one and how to load one.
macro_rules! conversions {
    ($([$($generics:tt)*] $stored:ty: $domain:ty, $store:expr, $load:expr;)+) => {$(
        impl<$($generics)*> Stored<$domain> for $stored {
            fn store(domain: &$domain) -> Self {
                ($store as fn(&$domain) -> Self)(domain)
            }

            fn load(&self) -> Option<$domain> {
                ($load as fn(&Self) -> Option<$domain>)(self)
            }
        }
    )+};
}

conversions! {
    [] bool: bool, |it| *it, |it| Some(*it);
    [] u64: u64, |it| *it, |it| Some(*it);
    [] Boxed: Boxed, |it| it.clone(), |it| Some(it.clone());
    [] Value: Value, |it| it.clone(), |it| Some(it.clone());
    [] Hex: Vec<u8>, |it| Hex(it.clone()), |it| Some(it.0.clone());
    [D: ToString + FromStr] String: D, |it| it.to_string(), |it| it.parse().ok();
    [D, S: Stored<D>] Box<S>: Box<D>, |it| Box::new(S::store(it)), |it| S::load(it).map(Box::new);
    [D, S: Stored<D>] Arc<S>: Arc<D>, |it| Arc::new(S::store(it)), |it| S::load(it).map(Arc::new);
    [D, S: Stored<D>] Option<S>: Option<D>,
        |it| it.as_ref().map(S::store),
        |it| it.as_ref().map_or(Some(None), |it| it.load().map(Some));
    [D, S: Stored<D>] Vec<S>: Vec<D>,
        |all| all.iter().map(S::store).collect(),
        |all| all.iter().map(S::load).collect();
    [D: Ord, S: Ord + Stored<D>] BTreeSet<S>: BTreeSet<D>,
        |all| all.iter().map(S::store).collect(),
        |all| all.iter().map(S::load).collect();
    [K: Ord + ToString + FromStr, D, S: Stored<D>] BTreeMap<String, S>: BTreeMap<K, D>,
        |all| all.iter().map(|(key, it)| (key.to_string(), S::store(it))).collect(),
        |all| all.iter().map(|(key, it)| Some((key.parse().ok()?, it.load()?))).collect();
}
