import json
import re
import shlex

import pytest

from support import command


def kernels(*arguments, status=0):
    return command("kernels", *arguments, status=status).stdout.splitlines()


def listed(*arguments):
    return [line.partition("__REPRO: ")[2] for line in kernels("--mode=L", *arguments)[:-1]]


def test_the_self_test_covers_each_driver_and_skips_nothing():
    *lines, summary = kernels()
    drivers = {line.split("__REPRO: ")[1].split()[0] for line in lines}
    assert drivers == {"--reduction", "--matmul", "--conv", "--lstm", "--graph"}
    assert re.fullmatch(
        rf"tests:{len(lines)} passed:\d+ skipped:0 mistrusted:0 unimplemented:0 "
        "invalid_arguments:0 failed:0 listed:0",
        summary,
    )


def test_lists_multiply_in_order_and_hold_until_reset():
    arguments = "--reduction --alg=max,sum --sdt=s8,f32 4:1 --sdt= 5:1 --reset 6:1"
    assert listed(*arguments.split()) == [
        "--reduction --sdt=s8 --alg=max 4:1",
        "--reduction --sdt=s8 4:1",
        "--reduction --alg=max 4:1",
        "--reduction 4:1",
        "--reduction --alg=max 5:1",
        "--reduction 5:1",
        "--reduction 6:1",
    ]
    assert listed("--reduction", "--attr-post-ops=,relu", "--match=relu", '4:1_n"$a*2"') == [
        '--reduction --attr-post-ops=relu 4:1_n"_a*2"'
    ]


@pytest.mark.parametrize(
    ("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-8", "\r")]
)
def test_batch_files_nest_and_share_their_state(tmp_path, encoding, newline):
    (tmp_path / "inner").write_text("3x2:\\\n  3x1 # 9:1\n--alg=min\n", encoding, newline=newline)
    (tmp_path / "outer").write_text("--alg=max --batch=inner\n#\n7:1", encoding, newline=newline)
    assert listed("--reduction", f"--batch={tmp_path / 'outer'}") == [
        "--reduction --alg=max 3x2:3x1",
        "--reduction --alg=min 7:1",
    ]


@pytest.mark.parametrize(
    ("arguments", "state", "status"),
    [
        ("--reduction --sdt=s8 --alg=norm_lp_max 4:1", "SKIPPED (Invalid case: a norm needs fl", 0),
        ("--reduction --p=0.5 --alg=norm_lp_sum 4:1", "SKIPPED (Invalid case: a norm needs a f", 0),
        ("--reduction --stag=abc 4x2:1x2", "SKIPPED (Invalid case: a tag", 0),
        (
            "--reduction -v1 --alg=SUM --stag=nChw16c --attr-post-ops=ADD:f32:PER_OC 2x3x4x5:1x3",
            "PASSED",
            0,
        ),
        ("--reduction --attr-post-ops=linear:0.3+round 40x40:1x40", "PASSED", 0),
        ("--reduction --alg=norm_lp_sum --p=40 40x40:1x40", "PASSED", 0),
        ("--reduction --sdt=s4 4:1", "UNIMPLEMENTED", 1),
        ("--matmul --dt=u4 1x5:5x4", "UNIMPLEMENTED", 1),
        ("--reduction 4x3:2x3", "INVALID_ARGUMENTS (axis 0 goes from 4 to 2", 1),
        ("--reduction 4x3:4x3", "INVALID_ARGUMENTS (no axis is reduced", 1),
        ("--matmul 4x3:2x5", "INVALID_ARGUMENTS", 1),
        ("--conv --dir=BWD_D ic1ih3oc1kh1", "SKIPPED", 0),
    ],
)
def test_each_line_has_its_state_and_reproduces_it(arguments, state, status):
    line, summary = kernels(*arguments.split(), status=status)
    assert line.startswith(f"0:{state}")
    assert f" failed:{status} " in summary
    assert kernels(*shlex.split(line.partition("__REPRO: ")[2]), status=status)[1] == summary


def test_each_kind_of_post_op():
    post_ops = (
        "abs,clip:-3:5,elu:0.5,exp,gelu_erf,gelu_tanh,hardsigmoid:0.1:0.5,hardswish:0.1:0.5,log,"
        "logistic,mish,pow:2:3,relu:0.1,round,soft_relu:2,sqrt,square,swish:0.5,eltwise_tanh,"
        "sum:2:1,sub:s8:per_tensor:ba,mul:bf16:1,div:f16,min:u8,binary_max:s32,eq:f32,ne:f32,ge:f32"
    )
    arguments = ["--reduction", "--alg=mean", "--ddt=f32,s8", f"--attr-post-ops={post_ops}"]
    assert re.match("tests:56 .* skipped:0 .* failed:0 ", kernels(*arguments, "40x4:40x1")[-1])


def test_timing_adds_a_line_of_figures():
    arguments = ["--matmul", "--mode=P", "--max-ms-per-prb=1", "10x20:20x50_nfirst"]
    fields = kernels(*arguments)[1].split(",")
    assert (fields[0], fields[3], float(fields[5]), len(fields)) == ("perf", "first", 2e-5, 11)
    report = json.loads("".join(kernels("--json", *arguments)))
    assert report["problems"][0]["operations"] == 20000


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("4:1", "first name a driver"),
        ("--reduction 4x:1", "problem '4x:1': expected a whole number"),
        ("--reduction 4x3", "expected 2 shapes"),
        ("--reduction 99999999999:1", "expected a whole number"),
        ("--reduction --alg=median 4:1", "--alg: there is no algorithm 'median'"),
        ("--reduction --alg sum 4:1", "needs an ="),
        ("--reduction --alg=sum", "no problem to run"),
        ("--reduction --colour=red 4:1", "no such option"),
        ("--reduction --p=two 4:1", "--p: expected a number"),
        ("--reduction --stag=aBx 4x4:1", "tag 'aBx' is malformed"),
        ("--reduction --attr-post-ops=add 4:1", "needs the type"),
        ("--reduction --match=( 4:1", "not a regular expression"),
        ("--reduction --batch=nowhere", "nowhere"),
        ("--reduction --isa=Z80 4:1", "Z80"),
        ("--conv ic3oc4ih5", "kh is missing"),
        ("--conv ic1ih10oc1kh3kw1", "iw is missing"),
        ("--conv ic1ih10oh2oc1kh3ph0", "part of the input unread"),
        ("--lstm --lengths=2,3 dhc4", "as in 2x3x5x4"),
        ("--conv ic3oc4ih5kh3zz1", "but got 'zz'"),
        ("--lstm --lengths=2x-1 dhc4", "--lengths: expected a whole number"),
        ("--lstm --lengths=2x3 mb3dhc4", "2 sequences"),
    ],
)
def test_malformed_arguments_run_nothing(arguments, cause):
    result = command("kernels", *arguments.split(), status=2)
    assert cause in result.stderr
    assert not result.stdout


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"4:1 --batch=other", "includes itself"),
        ("4:1".encode("utf-16"), "UTF-16"),
        (b"4:1 5:\\", "backslash"),
        (b"4:1\n4;1", "first: problem '4;1'"),
    ],
)
def test_malformed_batch_files(tmp_path, content, cause):
    (tmp_path / "first").write_bytes(content)
    (tmp_path / "other").write_text("--batch=./first")
    assert cause in command("kernels", "--reduction", f"--batch={tmp_path}/first", status=2).stderr
