//! Counts each different `user,item` line, with no output: a trial of state with many keys.

use leister::aggregate::Count;
use leister::{App, Error, files};

fn main() -> std::process::ExitCode {
    App::new("pairs").arg("INPUT", "Lines of USER,ITEM").main(|topology, args| {
        topology
            .stream("lines", files::lines(args.path("INPUT")?))
            .try_each(|line, pairs| {
                let (user, item) = line.split_once(',').ok_or_else(|| Error::input("no comma"))?;
                pairs.emit((user.parse::<u32>()?, item.parse::<u32>()?));
                Ok(())
            })
            .group_by(|pair| *pair)
            .persistent_aggregate("counts", Count);
        Ok(())
    })
}
