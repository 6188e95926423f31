/// Defines structures whose fields follow one another on the wire, in the order written.
///
/// | After a field's type | Means |
/// |---|---|
/// | `[from 3]` | Later releases added it in that version. Serde and `Arbitrary` leave it out, so that they describe Kafka 0.8 |
/// | `[to 4]`, `[from 2 to 4]` | That is the last version with the field |
/// | `[as 0]` | It has the layout of that version in all others |
macro_rules! structures {
    ($(
        $(#[$doc:meta])*
        pub struct $name:ident $(<$item:ident>)? {$(
            $(#[$field_doc:meta])*
            $field:ident: $type:ty $([$(from $from:literal)? $(to $to:literal)? $(as $layout:literal)?])?,
        )*}
    )*) => {$(
        $(#[$doc])*
        #[derive(Clone, Debug, Default, PartialEq, Eq)]
        #[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
        #[allow(missing_docs, reason = "the module describes the fields that recur")]
        pub struct $name $(<$item>)? {$(
            $(#[$field_doc])*
            $(
                $(
                    #[doc = concat!("From version ", $from, ".")]
                    #[cfg_attr(feature = "serde", serde(skip))]
                )?
                $(#[doc = concat!("Up to version ", $to, ".")])?
            )?
            pub $field: $type,
        )*}

        #[allow(unused_variables, unused_imports, reason = "a structure may have no field")]
        const _: () = {
            use bytes::{Bytes, BytesMut};
            use $crate::wire::{Parsed, Version, Wire, within};

            #[cfg(feature = "arbitrary")]
            impl<'a $(, $item: arbitrary::Arbitrary<'a>)?> arbitrary::Arbitrary<'a> for $name $(<$item>)? {
                fn arbitrary(input: &mut arbitrary::Unstructured<'a>) -> arbitrary::Result<Self> {
                    Ok(Self {$(
                        $field: match false $($(|| $from > 0)?)? {
                            true => Default::default(),
                            false => input.arbitrary()?,
                        },
                    )*})
                }
            }

            impl $(<$item: Wire>)? Wire for $name $(<$item>)? {
                fn min_size(version: Version) -> usize {
                    0 $(+ match true $($(&& version.number >= $from)? $(&& version.number <= $to)?)? {
                        true => <$type>::min_size(Version { $($(number: $layout,)?)? ..version }),
                        false => 0,
                    })*
                }

                fn parse<'a>(version: Version, frame: &Bytes, input: &'a [u8]) -> Parsed<'a, Self> {
                    $(let (input, $field) = match true $($(&& version.number >= $from)? $(&& version.number <= $to)?)? {
                        true => within(
                            <$type>::parse(Version { $($(number: $layout,)?)? ..version }, frame, input),
                            concat!(".", stringify!($field)),
                        )?,
                        false => (input, Default::default()),
                    };)*
                    let (input, ()) = version.take_end(input)?;
                    Ok((input, Self { $($field),* }))
                }

                fn put(&self, version: Version, out: &mut BytesMut) -> Result<(), $crate::EncodeError> {
                    $(if true $($(&& version.number >= $from)? $(&& version.number <= $to)?)? {
                        self.$field.put(Version { $($(number: $layout,)?)? ..version }, out)?;
                    })*
                    version.put_end(out);
                    Ok(())
                }
            }
        };
    )*};
}
pub(crate) use structures;
