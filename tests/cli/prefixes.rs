//! The prefix cache, in memory and on disk: what it saves, and what may happen to its folder.

use std::fs;
use std::path::Path;

use minke_testing::{
    Device, Driver, Minke, copy_fixture, engine, files_under, fixture, on_disk, random_tokens, scratch,
    settings, synth,
};

use crate::common::minke;

/// Runs a prompt of 267 tokens, which fills a whole page, with its disk cache in `folder`.
fn run(options: &str, folder: &Path) -> Minke {
    let command =
        minke(&format!("run --backend cpu --raw --temp 0 --ignore-eos -n 12 {options} --cache-dir"));
    command.arg(folder).model(&fixture("v4")).arg("0123456789".repeat(27).split_off(3))
}

#[test]
fn the_folder_is_private_capped_and_optional() {
    let folder = scratch();
    let (expected, _) = run("--cache-disk 0", &folder.path().join("unused")).both();
    assert!(folder.path().read_dir().unwrap().next().is_none());

    let with_default_folder = minke("run --backend cpu -n 1 Hi --cache-disk 1MB")
        .model(&fixture("v4"))
        .env("XDG_CACHE_HOME", folder.path());
    with_default_folder.stdout();
    let files = files_under(&folder.path().join("minke/prefixes-v1"));
    assert!(!files.is_empty());
    #[cfg(unix)]
    for path in [&files[0], files[0].parent().unwrap()] {
        assert_eq!(std::os::unix::fs::MetadataExt::mode(&path.metadata().unwrap()) & 0o077, 0);
    }

    assert_eq!(run("--cache-disk 300kB", &folder.path().join("minke")).stdout(), expected);
    assert!(
        files_under(folder.path()).iter().map(|file| file.metadata().unwrap().len()).sum::<u64>() <= 300_000
    );

    // Nothing can be written under a file, as on a full disk.
    let (answer, log) = run("", &files_under(folder.path())[0]).both();
    assert!(
        answer == expected && log.matches("warning: cannot cache prefixes on disk").count() == 1,
        "{log}"
    );
}

#[test]
fn two_processes_share_a_folder() {
    let folder = scratch();
    let outputs = [(); 4]
        .map(|()| run("--cache-disk 400kB", folder.path()).spawn())
        .map(|child| child.wait_with_output().unwrap());
    let expected = run("--cache-disk 0", folder.path()).stdout();
    assert!(outputs.iter().all(|output| output.status.success() && output.stdout == expected.as_bytes()));
}

/// The fixture is what [`run`] left on disk in version 1 of the format, with only the prompt's snapshot kept. It must
/// never be regenerated.
#[test]
fn a_folder_of_version_1_opens() {
    let folder = scratch();
    copy_fixture("cache-v1", folder.path());
    let (answer, log) = run("--cache-reuse all", folder.path()).both();
    assert!(
        log.contains("267 tokens (266 cached)") && answer == run("--cache-disk 0", folder.path()).stdout(),
        "{log}"
    );
    // Version 1 does not record which weights and kernels computed an entry, so by default neither it nor an entry that
    // extends it counts.
    assert!(!run("", folder.path()).both().1.contains("cached)"));
}

#[test]
fn by_default_nothing_of_another_precision_or_build_counts() {
    let folder = scratch();
    let is_hit = |options: &str| run(options, folder.path()).both().1.contains("(266 cached)");
    let options =
        ["--precision fast", "--precision fast", "", "--precision exact --cache-type f16 --cache-reuse all"];
    assert_eq!(options.map(is_hit), [false, true, false, true]);

    let cached = |build: &str| {
        let engine = engine(&fixture("v4"), [Device::Cpu.open()], &settings(|s| s.build = build.to_owned()));
        on_disk(engine, folder.path()).continuation(&random_tokens(0, 9), 1).cached
    };
    assert_eq!(["one", "two", "one"].map(cached), [0, 0, 8]);
}

#[test]
fn the_first_write_is_announced_and_the_cache_can_be_cleared() {
    let folder = scratch();
    fs::write(folder.path().join("notes.txt"), "mine").unwrap();
    let cache = |words: &str| minke(words).arg("--cache-dir").arg(folder.path());
    let notice = format!(
        "prompts are cached in {} until unused for 7 days; --cache-disk 0",
        folder.path().join("prefixes-v1").display()
    );
    assert_eq!([(); 2].map(|()| run("", folder.path()).both().1.contains(&notice)), [true, false]);

    let contents = cache("cache").json();
    assert!(contents["prefixes"]["files"] == 2 && contents["pages"]["files"] == 1, "{contents}");
    assert!(cache("cache").stdout().contains("cached prefixes"));
    assert_eq!(cache("cache clear").json()["removed_bytes"], contents["bytes"]);
    assert_eq!(files_under(folder.path()), [folder.path().join("notes.txt")]);
    assert!(!run("", folder.path()).both().1.contains("cached)"));
}

#[test]
fn entries_expire() {
    let folder = scratch();
    let prefixes = || {
        Vec::from_iter(
            files_under(folder.path()).into_iter().filter(|file| file.to_string_lossy().contains("v2-")),
        )
    };
    let age = |days: u64| {
        let time = std::time::SystemTime::now() - std::time::Duration::from_secs(days * 24 * 3600);
        for file in prefixes() {
            fs::File::options().write(true).open(file).unwrap().set_modified(time).unwrap();
        }
    };
    run("", folder.path()).stdout();
    for (days, options, is_hit) in
        [(6, "", true), (8, "", false), (99, "--cache-ttl never", true), (2, "--cache-ttl 1d", false)]
    {
        age(days);
        assert_eq!(run(options, folder.path()).both().1.contains("(266 cached)"), is_hit, "{days} {options}");
    }

    // Expired entries are removed even by a run that neither reads nor writes any.
    assert!(!prefixes().is_empty());
    age(8);
    run("--cache-reuse off", folder.path()).stdout();
    assert!(prefixes().is_empty());
}

#[test]
#[cfg_attr(windows, ignore = "it sends a Unix signal")]
fn an_interrupted_run_keeps_its_prefill() {
    let folder = scratch();
    let cache = scratch();
    let model = synth(folder.path(), "--layers 0");
    // The first snapshot is at the end of the system prompt. Prefilling the whole prompt would take minutes.
    let run = minke("run --backend cpu --chunk 7 --system Rules --cache-dir").arg(cache.path()).model(&model);
    let mut child = run.stdin("1".repeat(900_000)).spawn();
    let states = || {
        files_under(cache.path())
            .iter()
            .filter(|file| {
                file.to_string_lossy().contains("-states/") && !file.to_string_lossy().contains("/.tmp")
            })
            .count()
    };
    while states() == 0 {
        assert!(child.try_wait().unwrap().is_none());
        std::thread::yield_now();
    }
    std::process::Command::new("kill").args(["-INT", &child.id().to_string()]).status().unwrap();
    assert!(child.wait().unwrap().code() == Some(130) && states() > 1);
}
