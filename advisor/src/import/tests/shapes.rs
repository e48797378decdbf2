//! nvidia-smi dmon, wandb, tables with columns for each GPU, Prometheus text and gzip.

use flate2::Compression;
use flate2::write::GzEncoder;

use super::*;
use Metric::*;

pub const DMON: &str = "\
#Date       Time        gpu    pwr  gtemp  mtemp     sm    mem     fb    mmaact
#YYYYMMDD   HH:MM:SS    Idx      W      C      C      %      %     MB     GPM:%
 20260131   10:00:00      0    300     50      -      1      0   1024         -
 20260131   10:00:00      1    200     40      -     80     30   2048         -
 20260131   10:00:02      0    310     50      -      1      1   1024         1
 20260131   10:00:02      1    210     40      -     90     30   2048         0
";

pub const WIDE: &str = "\
timestamp,cpu_util,GPU 0 Util (%),gpu0_power_w,load_pct_gpu1,gpu_power_w_1,gpu_util
2026-01-31 10:00:00,7,50,100.5,10,60.5,30
2026-01-31 10:00:02,7,60,110.5,20,70.5,40
";

pub const WANDB: &str = "\
,system.gpu.process.0.gpu,system.memory,system.gpu.0.gpu,system.gpu.0.memory,system.gpu.1.gpu,_runtime,_timestamp
0,50.5,99.5,50.5,20.5,0.5,15.5,1769853600.0
1,,99.5,,,,20.5,1769853605.0
2,70.5,99.5,70.5,20.5,0.25,30.5,1769853615.0
";

pub const EVENTS: &str = r#"{"system.cpu": 9, "_wandb": true, "_timestamp": 1769853590}
{"system.gpu.0.gpu": 50.5, "system.gpu.0.memory": 20.5, "system.gpu.1.gpu": 0.5, "_timestamp": 1769853600}
{"system.gpu.0.gpu": 70.5, "system.gpu.0.memory": 20.5, "system.gpu.1.gpu": 0.25, "x": NaN, "_timestamp": 1769853615}
"#;

pub const SCRAPE: &str = r#"# TYPE DCGM_FI_DEV_FB_USED gauge
DCGM_FI_DEV_FB_USED{gpu="0",UUID="GPU-a",modelName="NVIDIA L4",Hostname="n1"} 1024
DCGM_FI_DEV_FB_USED{gpu="1",UUID="GPU-b",modelName="NVIDIA L4",Hostname="n1"} 2048
DCGM_FI_DEV_GPU_UTIL{gpu="0",UUID="GPU-a",modelName="NVIDIA L4",Hostname="n1"} 50
DCGM_FI_DEV_GPU_UTIL{gpu="1",UUID="GPU-b",modelName="NVIDIA L4",Hostname="n1"} 10
"#;

fn with_columns(names: &str) -> Options {
    Options { columns: Some(names.into()), ..Options::default() }
}

#[test]
fn dmon_gives_each_gpus_readings_in_the_units_of_its_header() {
    let got = import(DMON);
    assert_eq!((got.ids(), got.rows[0].end_ms), (vec!["gpu-0", "gpu-1"], START_MS));
    assert_eq!((got.series(0, Duty), got.series(1, Duty)), (vec![0.01; 2], vec![0.8, 0.9]));
    assert_eq!((got.series(0, TensorActive), got.intervals(1)), (vec![0.01], vec![2000; 2]));
    assert_eq!(got.series(1, MemoryUsed), [2048.0 * 1024.0 * 1024.0; 2]);
    assert_eq!(got.recording.notes, [""; 0]);
}

#[test]
fn dmon_reads_the_same_as_csv_with_repeated_headers_or_with_none() {
    let commas = |line: &str| line.split_whitespace().collect::<Vec<_>>().join(", ") + "\n";
    let csv: String = DMON.lines().map(commas).collect();
    let (header, rows) = DMON.split_at(DMON.find(" 2026").unwrap());
    let repeated = DMON.replacen(" 20260131   10:00:02", &format!("{header} 20260131 10:00:02"), 1);
    let names = with_columns("date,time,gpu,pwr,gtemp,mtemp,sm,mem,fb,mmaact");
    let reverse = |line: &str| line.rsplit(", ").collect::<Vec<_>>().join(",") + "\n";
    let reversed = import(csv.lines().map(reverse).collect::<String>());
    for got in [reversed, import(csv), import(repeated), attempt(rows, &names).unwrap()] {
        assert_eq!((got.rows, got.recording.notes), (import(DMON).rows, Vec::new()));
    }
}

#[test]
fn dmon_is_dated_only_by_a_date_with_a_time() {
    let prefixed = import("# gpu sm mem\n2026-01-31 10:00:00 0 5 1\n2026-01-31 10:00:03 0 5 1\n");
    assert_eq!((prefixed.recording.dated, prefixed.intervals(0)), (true, vec![3000; 2]));
    for text in
        ["# gpu sm mem\n0 5 1\n0 5 1\n", "#Date gpu sm mem\n20260131 0 5 1\n20260131 0 5 1\n"]
    {
        let got = import(text);
        assert_eq!((got.recording.dated, got.intervals(0)), (false, vec![1000; 2]));
        got.assert_noted("--interval");
    }
}

#[test]
fn pmon_and_a_table_deep_in_other_text_are_refused_with_their_cause() {
    assert_refused("# gpu pid type sm mem command\n0 12 C 99 10 python\n", "pmon");
    assert_refused(format!("{}{DMON}", "some words\n".repeat(200)), "begins on line 201");
}

#[test]
fn notes_name_the_lines_of_the_original() {
    import(DMON.replacen("-\n", "-\nerror\n", 1)).assert_noted("first line 4");
    import(WIDE.replace(",30\n", ",30\nerror\n")).assert_noted("first line 3");
    import(EVENTS.replace("600}\n", "600}\n{\"sys\n")).assert_noted("first line 3");
}

#[test]
fn a_half_written_last_line_is_passed_over_in_every_shape() {
    for (text, cut) in [(DMON, 12), (WIDE, 8), (WANDB, 30), (EVENTS, 5), (SCRAPE, 2)] {
        let got = import(&text[..text.len() - cut]);
        let whole = &text[..=text.trim_end().rfind('\n').unwrap()];
        assert_eq!(got.rows, import(whole).rows, "{text}");
        got.assert_noted("half written");
    }
}

#[test]
fn a_short_last_cell_that_ends_in_its_unit_or_is_not_read_is_no_cut() {
    let tables = [
        "time_s,gpu0_util,gpu1_util\n1,50 %,100 %\n2,60 %,100 %\n3,70 %,5 %\n",
        "time_s,gpu,gpu_util\n3,0,100 %\n2,0,100 %\n1,0,5 %\n",
        "time_s,gpu,gpu_util,remark\n3,0,50,warming up\n2,0,60,warming up\n1,0,70,ok\n",
        "# gpu pwr sm mem other\n0 90 50 9 100\n0 90 60 9 100\n0 90 70 9 5\n",
    ];
    for text in tables {
        assert_eq!(import(text.trim_end()).rows, import(text).rows, "{text}");
    }
}

#[test]
fn columns_for_each_gpu_are_read_and_their_mean_is_not() {
    let got = import(WIDE);
    assert_eq!((got.series(0, Duty), got.series(1, Duty)), (vec![0.5, 0.6], vec![0.1, 0.2]));
    assert_eq!((got.ids().len(), got.series(1, Power).len()), (2, 2));
    assert_refused("gpu0_mem_mib,gpu1_mem_gib\n1024,1\n", "different units");
    let unclear = "time_s,gpu0,gpu1\n1,50,10\n2,60,20\n";
    assert_refused(unclear, "--columns");
    let named = attempt(unclear, &with_columns("time_s,gpu0_util,gpu1_util")).unwrap();
    assert_eq!(named.series(1, Duty), [0.1, 0.2]);
}

#[test]
fn wandbs_events_and_its_table_agree_and_count_no_gpu_twice() {
    let got = import(WANDB);
    assert_eq!(
        (got.series(0, Duty), got.series(1, Duty)),
        (vec![0.505, 0.705], vec![0.005, 0.0025])
    );
    assert_eq!((got.series(0, MemoryDuty), got.intervals(0)), (vec![0.205; 2], vec![15_000; 2]));
    assert_eq!((got.rows[0].end_ms, got.recording.dated), (START_MS, true));
    got.assert_noted("logging process on GPU 0 only");
    assert_eq!(import(EVENTS).rows, got.rows);
    let array = EVENTS.trim_end().replace('\n', ",").replace("\"x\"", "\"}\\\"\"");
    assert_eq!(import(format!("[\n{}]", array.replace(", ", ",\n "))).rows, got.rows);
}

#[test]
fn a_wandb_chart_of_several_runs_needs_one_chosen() {
    let text = r#""Relative Time (Process)","a - system/gpu.0.gpu","a - system/gpu.0.gpu__MIN","b - system/gpu.0.gpu"
"30.5","90","1",""
"31.5","","","20"
"60.5","80","1",""
"#;
    assert_refused(text, "several runs (a, b); give --wandb-run");
    let got =
        attempt(text, &Options { wandb_run: Some("a".into()), ..Options::default() }).unwrap();
    assert_eq!((got.series(0, Duty), got.intervals(0)), (vec![0.9, 0.8], vec![30_000; 2]));
}

#[test]
fn scrapes_without_times_are_told_apart_even_as_their_pods_change() {
    let later = SCRAPE.replace("} 50", "} 70").replace("\"n1\"", "\"n1\",pod=\"p\"");
    let options = Options { interval: Some(30.0), ..Options::default() };
    let got = attempt(format!("{SCRAPE}{later}{later}"), &options).unwrap();
    assert_eq!((got.ids(), got.recording.dated), (vec!["n1/GPU-a", "n1/GPU-b"], false));
    assert_eq!((got.series(0, Duty), got.intervals(1)), (vec![0.5, 0.7, 0.7], vec![30_000; 3]));
}

#[test]
fn scrapes_take_their_times_from_their_samples_or_a_line_before_in_any_order() {
    let stamped = |ms: i64| SCRAPE.lines().skip(1).map(move |line| format!("{line} {ms}\n"));
    let mut lines: Vec<String> = stamped(START_MS + 30_000).chain(stamped(START_MS)).collect();
    let got = import(lines.concat());
    assert_eq!((got.rows[0].end_ms, got.intervals(0)), (START_MS, vec![30_000; 2]));
    lines.sort();
    assert_eq!(import(lines.concat()).rows, got.rows);
    let dated = format!("Sat Jan 31 10:00:00 UTC 2026\n{SCRAPE}# 1769853630\n{SCRAPE}");
    assert_eq!(import(dated).rows, got.rows);
}

#[test]
fn a_tpu_chip_under_two_numbers_is_one_chip() {
    let line = |name, chip, value| format!("{name}{{accelerator_id=\"77-{chip}\"}} {value}\n");
    let got = import(
        line("duty_cycle", 12, 90)
            + &line("duty_cycle", 8, 100)
            + &line("duty_cycle_node", 8, 100)
            + &line("tensorcore_utilization", 0, 20)
            + &line("tensorcore_utilization", 1, 30),
    );
    assert_eq!(got.ids(), ["77/tpu-0", "77/tpu-1"]);
    assert_eq!((got.series(1, Duty), got.series(1, TensorActive)), (vec![0.9], vec![0.3]));
    assert_refused("# TYPE up gauge\nup 1\n", "no series of dcgm-exporter");
}

pub fn gzip(text: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::none());
    encoder.write_all(text).unwrap();
    encoder.finish().unwrap()
}

#[test]
fn gzip_is_read_through_all_its_members_and_as_far_as_it_is_whole() {
    let (first, second) = SMI.as_bytes().split_at(200);
    let mut packed = [gzip(first), gzip(second)].concat();
    assert_eq!(import(&packed).rows, import(SMI).rows);
    let cut = import(&packed[..packed.len() - 20]);
    assert_eq!(cut.rows.len(), 3);
    cut.assert_noted("breaks off");
    packed[100] ^= 1;
    assert_refused(packed, "cannot unpack");
}
