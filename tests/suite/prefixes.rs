//! What the prefix cache saves, in memory and on disk, and what may happen to its folder.

use std::fs;
use std::path::Path;

use minke_engine::{Engine, Request, Reuse};
use minke_formats::Checkpoint;
use minke_gpu::Kernels;
use minke_graph::CacheType;
use minke_models::Model;

use crate::support::{
    Device, Disk, Driver, Minke, Need, Outcome, bits, copy_fixture, engine, files_under, fixture, greedy,
    hex, minke, on_disk, random_tokens, scoring, scratch, settings, synth,
};
use crate::{Suite, tests};

pub fn register(suite: &mut Suite) {
    tests!(suite.on_both([]): a_repeated_prompt_costs_one_token_and_a_changed_message_only_itself);
    tests!(suite.add([Need::Adapter]): another_devices_entries_count_only_with_reuse_all);
    tests!(suite.add([]):
        generated_tokens_count_unless_reuse_is_strict,
        entries_follow_the_models_content_and_the_cache_type,
        a_damaged_entry_is_computed_again,
        the_folder_is_private_capped_and_optional,
        two_processes_share_a_folder,
        a_folder_of_version_1_opens,
        a_model_that_is_only_sampled_keeps_its_key,
        a_hit_on_disk_holds_up_nobody,
        a_checkpoint_that_keeps_being_hit_stays_on_disk,
        by_default_nothing_of_another_precision_or_build_counts,
        work_on_the_disk_grows_with_the_context_and_no_faster,
        the_first_write_is_announced_and_the_cache_can_be_cleared,
        entries_expire,
    );
    #[cfg(unix)]
    tests!(suite.add([]): an_interrupted_run_keeps_its_prefill);
}

fn load(model: &Path, device: &Device, folder: &Path, reuse: Reuse) -> Engine {
    on_disk(engine(model, [device.open()], &settings(|s| s.reuse = reuse)), folder)
}

fn a_repeated_prompt_costs_one_token_and_a_changed_message_only_itself(device: &Device) {
    let lengths = [2, 5, 127, 128, 129, 130, 256, 257, 258, 400];
    for (model, lengths) in [("v4", &lengths[..]), ("llama", &lengths[6..9])] {
        let folder = scratch();
        let start = || load(&fixture(model), device, folder.path(), Reuse::All);
        // The last message starts two thirds in.
        let ask = |engine: &mut Engine, len: usize, wording: u64| {
            let ids =
                [random_tokens(len as u64, 2 * len / 3), random_tokens(1000 + wording, len - 2 * len / 3)]
                    .concat();
            let outcome = engine.serve(Request {
                boundaries: vec![len / 3, 2 * len / 3],
                ..Request::answer(&ids, greedy(3))
            });
            (outcome.cached, outcome.tokens)
        };
        let (mut first, mut answers) = (start(), Vec::new());
        for &len in lengths {
            let (cached, answer) = ask(&mut first, len, 0);
            assert_eq!(
                (cached, ask(&mut first, len, 0), ask(&mut first, len, 1).0),
                (0, (len - 1, answer.clone()), 2 * len / 3)
            );
            answers.push(answer);
        }
        let mut restarted = start();
        for (&len, answer) in lengths.iter().zip(answers) {
            assert_eq!(
                (ask(&mut restarted, len, 2).0, ask(&mut restarted, len, 0)),
                (2 * len / 3, (len - 1, answer))
            );
        }
    }
}

fn generated_tokens_count_unless_reuse_is_strict() {
    for (reuse, expected) in [(Reuse::All, 49), (Reuse::Matching, 49), (Reuse::Strict, 39), (Reuse::Off, 0)] {
        let (folder, prompt) = (scratch(), random_tokens(0, 40));
        let start = || load(&fixture("v4"), &Device::Cpu, folder.path(), reuse);
        let next = [prompt.clone(), start().continuation(&prompt, 10).tokens, vec![1, 2]].concat();
        assert_eq!(start().continuation(&next, 1).cached, expected);
    }
}

fn another_devices_entries_count_only_with_reuse_all() {
    let (folder, ids, wgpu) = (scratch(), random_tokens(0, 300), Device::Wgpu(Kernels::Auto));
    let start = |device, reuse| load(&fixture("v4"), device, folder.path(), reuse);
    let on_cpu = start(&Device::Cpu, Reuse::All).serve(scoring(&ids, 300, 299));
    let mixed = start(&wgpu, Reuse::All).serve(scoring(&ids, 300, 299));
    assert!(mixed.cached == 299 && crate::support::distance(&mixed.logits[0], &on_cpu.logits[0]) < 1e-3);

    // Nor may what the adapter added to the CPU's entries pass for its own.
    let longer = [&ids[..], &[7]].concat();
    let matching = start(&wgpu, Reuse::default()).serve(scoring(&longer, 301, 300));
    assert!(
        matching.cached == 0
            && bits(&matching.logits) == bits(&start(&wgpu, Reuse::Off).logits(&longer, 301)[300..])
    );
}

fn entries_follow_the_models_content_and_the_cache_type() {
    let (cache, here, there) = (scratch(), scratch(), scratch());
    let cached = |model: &Path, cache_type| {
        let engine = engine(model, [Device::Cpu.open()], &settings(|s| s.cache_type = cache_type));
        on_disk(engine, cache.path()).continuation(&random_tokens(0, 9), 1).cached
    };
    let (model, renamed) = (synth(here.path(), "--seed 1"), there.path().join("other-name.gguf"));
    fs::copy(&model, &renamed).unwrap();
    assert_eq!(
        [cached(&model, CacheType::F16), cached(&renamed, CacheType::F16), cached(&model, CacheType::Packed)],
        [0, 8, 0]
    );
    assert_eq!(cached(&synth(here.path(), "--seed 2"), CacheType::F16), 0);
}

fn a_damaged_entry_is_computed_again() {
    let (folder, ids) = (scratch(), random_tokens(0, 300));
    let run = || load(&fixture("v4"), &Device::Cpu, folder.path(), Reuse::All).serve(scoring(&ids, 300, 299));
    let expected = bits(&run().logits);
    let damages: [fn(&Path); 4] = [
        |file| fs::remove_file(file).unwrap(),
        |file| fs::write(file, &fs::read(file).unwrap()[..1000]).unwrap(),
        |file| {
            fs::write(
                file,
                Vec::from_iter(
                    (0..).zip(fs::read(file).unwrap()).map(|(at, byte)| byte ^ u8::from(at == 999)),
                ),
            )
            .unwrap()
        },
        |file| fs::write(file, "a file of some other program").unwrap(),
    ];
    for (namespace, damage) in
        ["-pages", "-states"].into_iter().flat_map(|namespace| damages.map(|damage| (namespace, damage)))
    {
        files_under(folder.path())
            .iter()
            .filter(|file| file.to_string_lossy().contains(namespace))
            .for_each(|file| damage(file));
        let (recomputed, healed) = (run(), run());
        assert_eq!((recomputed.cached, healed.cached), (0, 299), "{namespace}");
        assert!(bits(&recomputed.logits) == expected && bits(&healed.logits) == expected, "{namespace}");
    }
}

/// 267 tokens, and so a whole page.
fn run(options: &str, folder: &Path) -> Minke {
    let command =
        minke(&format!("run --backend cpu --raw --temp 0 --ignore-eos -n 12 {options} --cache-dir"));
    command.arg(folder).model(&fixture("v4")).arg("0123456789".repeat(27).split_off(3))
}

fn the_folder_is_private_capped_and_optional() {
    let folder = scratch();
    let (expected, _) = run("--cache-disk 0", &folder.path().join("unused")).both();
    assert!(folder.path().read_dir().unwrap().next().is_none());

    let own = minke("run --backend cpu -n 1 Hi --cache-disk 1MB")
        .model(&fixture("v4"))
        .env("XDG_CACHE_HOME", folder.path());
    own.stdout();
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

fn two_processes_share_a_folder() {
    let folder = scratch();
    let outputs = [(); 4]
        .map(|()| run("--cache-disk 400kB", folder.path()).spawn())
        .map(|child| child.wait_with_output().unwrap());
    let expected = run("--cache-disk 0", folder.path()).stdout();
    assert!(outputs.iter().all(|output| output.status.success() && output.stdout == expected.as_bytes()));
}

/// The fixture is what `run` here left, less all but the prompt's checkpoint. It must never be made again.
fn a_folder_of_version_1_opens() {
    let folder = scratch();
    copy_fixture("cache-v1", folder.path());
    let (answer, log) = run("--cache-reuse all", folder.path()).both();
    assert!(
        log.contains("267 tokens (266 cached)") && answer == run("--cache-disk 0", folder.path()).stdout(),
        "{log}"
    );
    // Neither it nor what has grown from it says which weights and kernels computed it.
    assert!(!run("", folder.path()).both().1.contains("cached)"));
}

/// Another key would orphan the folders of every real model.
fn a_model_that_is_only_sampled_keeps_its_key() {
    let folder = scratch();
    let checkpoint = Checkpoint::open(&synth(folder.path(), "--experts 400")).unwrap();
    let (model, resources) = Model::load(&checkpoint).unwrap();
    assert!(resources.bytes_on(0)[0] > 64 << 20);
    assert_eq!(hex(&model.identity(&resources)[..16]), "bde57322778d705130652ec562d12b52");
}

fn a_hit_on_disk_holds_up_nobody() {
    let (folder, ids) = (scratch(), random_tokens(0, 900));
    let settings = settings(|s| (s.sequences, s.pool, s.disk_pages_per_step) = (2, 2048, 1));
    let start = || on_disk(engine(&fixture("v4"), [Device::Cpu.open()], &settings), folder.path());
    let (expected, mut engine) = (start().continuation(&ids, 3).tokens, start());
    let [short, long] = [&[1][..], &ids].map(|ids| engine.start(Request::answer(ids, greedy(3))));
    let early = engine.steps(2);
    assert!(Outcome::of(short, &early).tokens.len() == 2 && early.iter().all(|(id, _)| *id != long));
    let outcome = Outcome::of(long, &engine.drain());
    assert_eq!((outcome.cached, outcome.tokens), (899, expected));
}

/// The folder holds about ten checkpoints, and each request adds two.
fn a_checkpoint_that_keeps_being_hit_stays_on_disk() {
    let folder = scratch();
    let cached = |number: u64| {
        let engine = engine(&fixture("v4"), [Device::Cpu.open()], &settings(|_| {}));
        let mut engine = Disk::open(folder.path(), 2_000_000).attach(engine);
        let ids = [random_tokens(0, 300), random_tokens(1 + number, 5)].concat();
        engine.serve(Request { boundaries: vec![300], ..Request::answer(&ids, greedy(2)) }).cached
    };
    assert_eq!(Vec::from_iter((0..12).map(cached))[1..], [300; 11]);
    assert!(files_under(&folder.path().join("prefixes-v1")).len() < 20);
}

fn by_default_nothing_of_another_precision_or_build_counts() {
    let folder = scratch();
    let is_hit = |options: &str| run(options, folder.path()).both().1.contains("(266 cached)");
    let options =
        ["--precision int8", "--precision int8", "", "--precision exact --cache-type f16 --cache-reuse all"];
    assert_eq!(options.map(is_hit), [false, true, false, true]);

    let cached = |build: &str| {
        let engine = engine(&fixture("v4"), [Device::Cpu.open()], &settings(|s| s.build = build.to_owned()));
        on_disk(engine, folder.path()).continuation(&random_tokens(0, 9), 1).cached
    };
    assert_eq!(["one", "two", "one"].map(cached), [0, 0, 8]);
}

fn work_on_the_disk_grows_with_the_context_and_no_faster() {
    let folder = scratch();
    let model = synth(folder.path(), "--layers 0");
    let operations = |tokens: usize| {
        let settings = settings(|s| {
            s.context = Some(16_384);
            s.snapshot_interval = 256;
        });
        let disk = Disk::open(&folder.path().join(tokens.to_string()), 1 << 30);
        disk.attach(engine(&model, [Device::Cpu.open()], &settings))
            .continuation(&random_tokens(0, tokens), 1);
        disk.operations.load(std::sync::atomic::Ordering::Relaxed)
    };
    let [short, long] = [1024, 10_240].map(operations);
    assert!(short > 8 && long <= 12 * short, "{short} and {long}");
}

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

    // They go though nothing asks for them, and nothing is written.
    age(8);
    run("--cache-reuse off", folder.path()).stdout();
    assert!(prefixes().is_empty());
}

#[cfg(unix)]
fn an_interrupted_run_keeps_its_prefill() {
    let (folder, cache) = (scratch(), scratch());
    let model = synth(folder.path(), "--layers 0");
    // The end of the system prompt is the first checkpoint. The prompt's end would take minutes.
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
