//! Keeps a count of each item for each user, and writes the pairs that come a third time. The state
//! may be far larger than `--memory`.

use leister::{App, files};

fn main() -> std::process::ExitCode {
    App::new("bigstate")
        .about("Writes each user,item pair when its count reaches 3")
        .arg("INPUT", "CSV files of user,item")
        .arg("OUTPUT", "The folder for the pairs")
        .main(|topology, args| {
            let mut step = topology
                .stream("pairs", files::read_csv::<(u32, u32)>(args.path("INPUT")?))
                .group_by(|&(user, _)| user)
                .process("thirds");
            let counts = step.map_state::<u32, u32>("counts");
            step.prefetch(counts, |&(_, item)| item);
            step.on_record(move |(user, item), context| {
                let count = counts.update(context, &item, |count| {
                    *count.insert(count.unwrap_or(0).saturating_add(1))
                })?;
                if count == 3 {
                    context.emit((user, item));
                }
                Ok(())
            })
            .sink("out", files::csv(args.path("OUTPUT")?));
            Ok(())
        })
}
