//! Compiling a schema, from local `.proto` files or from a registry, and finding a message in it.

use super::built_in::BUILT_IN;
use crate::schema_registry::Registered;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use prost_reflect::prost::Message;
use prost_reflect::prost_types::FileDescriptorProto;
use prost_reflect::{FileDescriptor, Kind, MessageDescriptor};
use protox::Compiler;
use protox::file::{ChainFileResolver, File, FileResolver, GoogleFileResolver};
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

type Result<T> = std::result::Result<T, String>;

/// The name that a registered schema gets, since it has none of its own.
const REGISTERED: &str = "registered-schema.proto";

/// How deeply the braces of a registered schema may nest. The compiler recurses into an option's.
const MAX_NESTING: usize = 100;

/// Files by name. Each is text, or the Base64 of its descriptor, as some clients register it.
struct Texts(BTreeMap<String, String>);

impl Texts {
    fn built_in() -> Self {
        let text = |(name, package, types): (&str, &str, &str)| {
            (name.to_owned(), format!("syntax = \"proto3\"; package {package}; {types}"))
        };
        Self(BUILT_IN.map(text).into())
    }
}

impl FileResolver for Texts {
    fn open_file(&self, name: &str) -> std::result::Result<File, protox::Error> {
        let text = self.0.get(name).ok_or_else(|| protox::Error::file_not_found(name))?;
        match BASE64_STANDARD.decode(text).map(|bytes| FileDescriptorProto::decode(&bytes[..])) {
            Ok(Ok(file)) => Ok(FileDescriptorProto { name: Some(name.into()), ..file }.into()),
            _ => File::from_source(name, text),
        }
    }
}

/// The files in a folder. As for `protoc`, one may start with a byte order mark.
struct Folder(PathBuf);

impl FileResolver for Folder {
    fn open_file(&self, name: &str) -> std::result::Result<File, protox::Error> {
        let path = self.0.join(name);
        match std::fs::read_to_string(&path) {
            Ok(text) => File::from_source(name, text.trim_start_matches('\u{feff}')),
            // This gives the compiler's own error for the cause.
            Err(_) => File::open(name, &path),
        }
    }
}

fn compile(name: &str, mut resolver: ChainFileResolver) -> Result<FileDescriptor> {
    resolver.add(GoogleFileResolver::new());
    resolver.add(Texts::built_in());
    let mut compiler = Compiler::with_file_resolver(resolver);
    // Only this form of the error has its line.
    compiler.open_file(name).map_err(|error| format!("{error:?}"))?;
    compiler
        .descriptor_pool()
        .get_file_by_name(name)
        .ok_or_else(|| format!("{name} has no descriptor"))
}

/// Compiles a `.proto` file. Its imports are looked for in its folder, and then in those above.
pub(super) fn of_file(path: &Path) -> Result<FileDescriptor> {
    let unreadable =
        |error| format!("{}: cannot read: {error}; give the path of a .proto file", path.display());
    std::fs::File::open(path).map_err(unreadable)?;
    let path = std::path::absolute(path).map_err(unreadable)?;
    let mut resolver = ChainFileResolver::new();
    path.ancestors().skip(1).for_each(|folder| resolver.add(Folder(folder.into())));
    compile(&path.file_name().unwrap_or_default().to_string_lossy(), resolver)
}

/// Compiles a schema from a registry. It reads no local file, but takes from the table's `local`
/// message those imports that a registry gives no reference to.
pub(super) fn of_registered(
    registered: &Registered,
    local: Option<&MessageDescriptor>,
) -> Result<FileDescriptor> {
    let mut texts = BTreeMap::from_iter(registered.references.iter().cloned());
    for file in local.iter().flat_map(|message| message.parent_pool().files()) {
        if file.name().starts_with("google/type/") || file.name().starts_with("confluent/type/") {
            texts.entry(file.name().into()).or_insert_with(|| to_registered_text(&file));
        }
    }
    texts.insert(REGISTERED.into(), registered.text.clone());
    let nest = |depth: &mut usize, byte| {
        *depth = match byte {
            b'{' | b'<' => *depth + 1,
            b'}' | b'>' => depth.saturating_sub(1),
            _ => *depth,
        };
        Some(*depth)
    };
    if texts.values().any(|text| text.bytes().scan(0, nest).any(|depth| depth > MAX_NESTING)) {
        return Err(format!("it is nested more than {MAX_NESTING} deep"));
    }
    let mut resolver = ChainFileResolver::new();
    resolver.add(Texts(texts));
    compile(REGISTERED, resolver)
}

/// A file as Confluent's Python client registers it: the Base64 of its descriptor.
pub(super) fn to_registered_text(file: &FileDescriptor) -> String {
    let mut descriptor = file.file_descriptor_proto().clone();
    descriptor.source_code_info = None;
    // The compiler gives each field a JSON name, which a registry would show as the author's.
    let mut messages = Vec::from_iter(&mut descriptor.message_type);
    while let Some(message) = messages.pop() {
        for field in &mut message.field {
            let usual = field.name().replace('_', "");
            field.json_name.take_if(|name| name.eq_ignore_ascii_case(&usual));
        }
        messages.extend(&mut message.nested_type);
    }
    BASE64_STANDARD.encode(descriptor.encode_to_vec())
}

/// The message that `name` means: its full name, or the name of its Java class. With no name, it is
/// the file's only message that is no field of another.
pub(super) fn find_message(
    file: &FileDescriptor,
    name: Option<&str>,
    option: &str,
) -> Result<MessageDescriptor> {
    let found = match name {
        Some(name) => {
            let name = format!(".{}", name.replace('$', "."));
            let all = file.parent_pool().all_messages();
            let named = all.filter(|message| name.ends_with(&local_name(message)));
            // A class may be in another package, and inside a class for its file.
            named.max_by_key(|message| {
                (
                    message.full_name() == &name[1..],
                    local_name(message).len(),
                    message.parent_file() == *file,
                )
            })
        }
        None => {
            let mut outermost = file.messages().filter(|message| !is_field_of_another(message));
            outermost.next().filter(|_| outermost.next().is_none())
        }
    };
    found.ok_or_else(|| {
        let names =
            Vec::from_iter(file.messages().take(20).map(|message| message.full_name().to_owned()));
        if names.is_empty() {
            return format!("{} declares no message; give the schema that does", file.name());
        }
        format!("name one of the schema's messages in '{option}'; there are: {}", names.join(", "))
    })
}

/// A message's name within its package, after a full stop.
fn local_name(message: &MessageDescriptor) -> String {
    let name = &message.full_name()[message.package_name().len()..];
    format!(".{}", name.trim_start_matches('.'))
}

fn is_field_of_another(message: &MessageDescriptor) -> bool {
    let inside = format!("{}.", message.full_name());
    let mut others = message.parent_pool().all_messages();
    others.any(|other| {
        other != *message
            && !other.full_name().starts_with(&inside)
            && other
                .fields()
                .any(|field| matches!(field.kind(), Kind::Message(kind) if kind == *message))
    })
}

/// The message at these indexes: that of one in the file, then that of one inside it, and so on.
pub(super) fn message_at(file: &FileDescriptor, indexes: &[u32]) -> Option<MessageDescriptor> {
    let (first, rest) = indexes.split_first()?;
    rest.iter().try_fold(file.messages().nth(*first as usize)?, |message, &index| {
        message.child_messages().nth(index as usize)
    })
}

/// The reverse of [`message_at`].
pub(super) fn indexes_of(message: &MessageDescriptor) -> Vec<u32> {
    let (mut indexes, siblings) = match message.parent_message() {
        Some(parent) => (indexes_of(&parent), Vec::from_iter(parent.child_messages())),
        None => (Vec::new(), Vec::from_iter(message.parent_file().messages())),
    };
    indexes
        .extend(siblings.iter().position(|sibling| sibling == message).map(|index| index as u32));
    indexes
}
