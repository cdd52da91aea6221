"""Output folders in other people's builds."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import tiny_model
from builds import STRICT
from elftools.elf.elffile import ELFFile

import opq_embed
from opq_embed.cli import main
from opq_embed.emit.library import write_files
from opq_embed.folder.index import open_model
from opq_embed.target.board import SUPPORT, machines
from opq_embed.target.footprint import read_footprint
from opq_embed.target.runner import ProgramFailedError, Qemu, run_program
from opq_embed.target.toolchain import clang_flags, cross_compiler, host_compiler, linker_script

NASTY_NAME = "im*/age | <b>`α`\n"
LIBRARIES = ("tiny", "other", "table")

# Two models share an arena, and one of them also runs on a second arena halfway through the first's turn.
FIRMWARE = """#include "opq.h"
#include "opq_board.h"
#include "other.h"
#include "other_self_test.h"
#include "table.h"
#include "table_self_test.h"
#include "tiny.h"
#include "tiny_self_test.h"

static union {
    uint8_t tiny[TINY_ARENA_BYTES], other[OTHER_ARENA_BYTES];
} shared __attribute__((aligned(16)));
static uint8_t second[TINY_ARENA_BYTES] __attribute__((aligned(16)));

static void write_real(float value) { opq_board_write(&value, sizeof value); }

int main(void)
{
    float x[2][TINY_INPUT0_COUNT];
    void *arenas[2] = {&shared, second};
    const int faults = tiny_self_test(&shared) + 10 * other_self_test(&shared) + 100 * table_self_test();
    if (faults) return faults;
    opq_board_read(x, sizeof x);
    for (int n = 0; n < 2; n++)
        for (int i = 0; i < TINY_INPUT0_COUNT; i++)
            tiny_input0(arenas[n])[i] = tiny_input0_from_real(x[n][i]);
    tiny_run(arenas[1]);
    tiny_run(arenas[0]);
    for (int n = 0; n < 2; n++)
        for (int i = 0; i < TINY_OUTPUT0_COUNT; i++)
            write_real(tiny_output0_to_real(tiny_output0(arenas[n])[i]));
    for (int i = 0; i < OTHER_INPUT0_COUNT; i++) other_input0(&shared)[i] = other_input0_from_real(x[0][i]);
    other_run(&shared);
    for (int i = 0; i < OTHER_OUTPUT0_COUNT; i++)
        write_real(other_output0_to_real(other_output0(&shared)[i]));
    write_real((float)opq_pow04_q16(32u << 16) / 65536);
    return 0;
}
"""
CMAKE = """cmake_minimum_required(VERSION 3.16)
project(firmware C)
add_subdirectory(tiny)
add_subdirectory(other)
add_subdirectory(table)
file(GLOB runtime opq/*.c)
add_executable(firmware.elf main.c qemu.c ${runtime})
target_include_directories(firmware.elf PRIVATE opq)
target_link_options(firmware.elf PRIVATE -nostartfiles "-T${CMAKE_SOURCE_DIR}/link.ld")
target_link_libraries(firmware.elf PRIVATE tiny other table)
"""
MAKE = """include tiny/tiny.mk other/other.mk table/table.mk
LIBRARIES := $(foreach name,TINY OTHER TABLE,$($(name)_SOURCES) $($(name)_SELF_TEST_SOURCES))
build/firmware.elf: main.c qemu.c $(LIBRARIES) $(wildcard opq/*.c) $(TINY_HEADERS)
\tmkdir -p build
\t$(CC) $(CFLAGS) $(TINY_CFLAGS) $(OTHER_CFLAGS) $(TABLE_CFLAGS) -Iopq \\
\t    $(filter %.c,$^) -nostartfiles -Tlink.ld -o $@
"""


def run(*command, **options):
    done = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, **options)
    assert done.returncode == 0, done.stdout
    return done.stdout


@pytest.fixture(scope="module")
def libraries(tiny, tmp_path_factory):
    """A fixed-point model, a float one, tensors and the runtime."""
    root = tmp_path_factory.mktemp("libraries")
    shutil.copytree(tiny / "out put", root / "tiny")
    source = tiny_model.write(root / "other.onnx", seed=1, input_name=NASTY_NAME)
    opq_embed.compile(source, root / "other", layout="esp-idf", check=False)
    opq_embed.compile(
        tiny_model.weights(), root / "table", name="table", bits=4, layout="zephyr", check=False
    )
    assert main(["runtime", "-o", str(root / "opq"), "--bits", "4"]) == 0
    return root


@pytest.fixture
def project(libraries, tmp_path):
    root = shutil.copytree(libraries, tmp_path / "my firmware")
    write_files(root, {"main.c": FIRMWARE, "CMakeLists.txt": CMAKE, "Makefile": MAKE})
    for name in ("qemu.c", "opq_board.h"):
        shutil.copy(SUPPORT / name, root)
    linker_script(machines()["mps2-an386"], root)
    return root


@pytest.mark.parametrize(
    ("system", "extra"), [("cmake", []), ("make", []), ("make", ["-flto", "-Wall", "-Werror"])]
)
def test_two_models_tensors_and_the_runtime_in_one_image(project, need_board, need_tool, system, extra):
    board = need_board("nucleo-f446re")
    gcc, *flags = *cross_compiler(board).command, *extra
    if need_tool(system) == "cmake":
        settings = {"SYSTEM_NAME": "Generic", "TRY_COMPILE_TARGET_TYPE": "STATIC_LIBRARY", "C_COMPILER": gcc}
        settings["C_FLAGS"] = " ".join(flags)
        run(
            "cmake",
            "-B",
            "build",
            *(f"-DCMAKE_{key}={value}" for key, value in settings.items()),
            cwd=project,
        )
        run("cmake", "--build", "build", cwd=project)
    else:
        run("make", f"CC={gcc}", f"CFLAGS={' '.join(flags)}", cwd=project)

    image, x = project / "build/firmware.elf", tiny_model.samples(2)
    expected = [
        opq_embed.load(project / "tiny").run_batch([x]),
        opq_embed.load(project / "other").run([x[0]]),
        4,
    ]
    found = np.frombuffer(Qemu(board).run(image, x.tobytes()), np.float32)
    assert np.array_equal(found, np.concatenate([np.ravel(each) for each in expected]))

    codes = max(open_model(project / "other").contract.constants, key=lambda each: each.count)
    flash = bytearray(image.read_bytes())
    with image.open("rb") as file:
        elf = ELFFile(file)
        (symbol,) = elf.get_section_by_name(".symtab").get_symbol_by_name(codes.symbol)
        start = next(elf.address_offsets(symbol["st_value"]))
    flash[start + symbol["st_size"] // 2] ^= 1
    image.write_bytes(flash)
    with pytest.raises(ProgramFailedError) as failure:
        Qemu(board).run(image, x.tobytes())
    assert failure.value.status == 10


def test_the_self_test_catches_a_flip_of_any_constant_byte(libraries, tmp_path):
    folder = open_model(libraries / "tiny")
    arrays = {each.symbol: each.type for each in folder.contract.constants}
    flips = "".join(f"flip({name}, sizeof {name});" for name in arrays)
    text = f"""#define const
        #include "tiny_weights.h"
        #undef const
        #include "tiny.h"
        #include "tiny_self_test.h"
        #include "opq_board.h"
        static char arena[TINY_ARENA_BYTES + 4] __attribute__((aligned(16)));
        static void report(void *at) {{ int result = tiny_self_test(at); opq_board_write(&result, 1); }}
        static void flip(void *bytes, unsigned count) {{
            for (char *at = bytes; count--; at++) *at ^= 1 << count % 8, report(arena), *at ^= 1 << count % 8;
        }}
        int main(void) {{ report(arena); report(arena + 4); {flips} return 0; }}"""
    declarations = "".join(f"extern const {type}_t {name}[];" for name, type in arrays.items())
    model = f'#include <stdint.h>\n#define TINY_WEIGHTS_H_INCLUDED\n{declarations}\n#include "tiny.c"'
    kernels = '#include <stdint.h>\n#include "tiny_kernels.h"\n'
    write_files(tmp_path, {"main.c": kernels + text, "model.c": model})
    results = run_program(None, [tmp_path / "main.c", tmp_path / "model.c", folder.self_test], [folder.path])
    assert list(results) == [0, 3] + [1] * folder.contract.constant_bytes


def test_the_self_test_catches_a_wrong_floating_point_mode(libraries, tmp_path, need_board):
    folder = open_model(libraries / "other")
    text = """#include "other.h"
        #include "other_self_test.h"
        static char arena[OTHER_ARENA_BYTES] __attribute__((aligned(16)));
        int main(void) { __asm volatile("vmsr fpscr, %0" :: "r"(3 << 22)); return other_self_test(arena); }"""
    write_files(tmp_path, {"main.c": text})
    with pytest.raises(ProgramFailedError) as failure:
        run_program(need_board("cortex-m4f"), [tmp_path / "main.c", *folder.path.glob("*.c")], [folder.path])
    assert failure.value.status == 2


def test_the_self_test_costs_nothing_until_it_is_called(project, need_tool):
    """Even without --gc-sections. The example, which does call it, builds and passes."""
    need_tool("cmake")
    run("cmake", "-S", "tiny", "-B", "build", cwd=project)
    run("cmake", "--build", "build", cwd=project)
    assert len(run(project / "build/tiny_example").split()) == 3
    write_files(project, {"bare.c": '#include "tiny.h"\nint main(void) { tiny_run(0); return 0; }'})
    run(*host_compiler(), "-Itiny", "bare.c", "build/libtiny.a", "-o", "bare", cwd=project)
    assert b"self_test" in (project / "build/tiny_example").read_bytes()
    assert b"self_test" not in (project / "bare").read_bytes()
    assert b"time_steps" in (project / "build/libtiny.a").read_bytes()
    assert b"time_steps" not in (project / "build/tiny_example").read_bytes()


def test_the_example_for_tensors_builds_with_make(project, need_tool):
    run(need_tool("make"), "-C", project / "table/example")
    assert np.allclose(
        [*map(float, run(project / "table/example/example").split())], tiny_model.weights()["bias"][0]
    )


@pytest.mark.parametrize("compiler", ["gcc", "clang"])
@pytest.mark.parametrize("name", [None, "cortex-m0plus", "cortex-m4f", "cortex-m55", "rv32imc"])
def test_every_file_is_silent_under_strict_warnings(libraries, need_board, need_tool, name, compiler):
    board = need_board(name)
    if compiler == "gcc" and board:
        command = cross_compiler(board).command
    else:
        command = [need_tool(compiler), *(clang_flags(board) if board else ())]
    for library in LIBRARIES:
        sources = (libraries / library).rglob("*.c")
        assert run(*command, *STRICT, "-fsyntax-only", f"-I{libraries / library}", *sources) == ""


def test_the_headers_serve_c_plus_plus(project, need_tool):
    includes = [f"-I{name}" for name in (*LIBRARIES, "opq")]
    run(need_tool("g++"), "-x", "c++", "-std=c++11", *STRICT[1:], *includes, "-c", "main.c", cwd=project)
    undefined = run("nm", "-u", "main.o", cwd=project)
    assert "tiny_self_test" in undefined and "_Z" not in undefined


def test_weights_go_to_the_section_that_the_macro_names(libraries, tmp_path, need_board):
    folder, gcc = open_model(libraries / "tiny"), cross_compiler(need_board("cortex-m4f"))
    attribute = '-DTINY_WEIGHTS_ATTRIBUTE=__attribute__((section(".far")))'
    run(*gcc.command, attribute, "-c", *folder.sources, "-o", tmp_path / "tiny.o")
    placed = re.findall(
        r"^(\w+) .* \.far\s+\w+ (tiny\w+)", run(f"{gcc.prefix}objdump", "-t", tmp_path / "tiny.o"), re.M
    )
    assert {name for _, name in placed} == {each.symbol for each in folder.contract.constants}
    assert all(int(address, 16) % 4 == 0 for address, _ in placed)
    assert read_footprint(tmp_path / "tiny.o").static_ram == 0


def test_the_readme_keeps_a_name_as_text(libraries):
    readme = (libraries / "other/README.md").read_text("utf-8")
    assert r"| `other_input0` | im\*/age \| \<b\>\`α\`  | [1, 2, 5, 4] | `float` | 1 | 0 |" in readme


def test_cmake_generates_the_c_again_when_the_model_changes(tmp_path, need_tool):
    root = tmp_path / "my firmware"
    lists = """cmake_minimum_required(VERSION 3.16)
        project(firmware C)
        execute_process(COMMAND opq-embed cmake OUTPUT_VARIABLE module OUTPUT_STRIP_TRAILING_WHITESPACE)
        include("${module}")
        opq_embed_add_library(net SOURCE "my model.onnx" OPTIONS --bits 32 --no-check)
        add_executable(app main.c)
        target_link_libraries(app PRIVATE net)"""
    text = """#include <stdio.h>
        #include "net.h"
        static char arena[NET_ARENA_BYTES] __attribute__((aligned(16)));
        int main(void) { net_run(arena); printf("%.9g", net_output0(arena)[0]); }"""
    write_files(root, {"CMakeLists.txt": lists, "main.c": text})
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    run(need_tool("cmake"), "-B", "build", cwd=root, env=os.environ | {"PATH": path})
    for seed in (0, 1):
        tiny_model.write(root / "my model.onnx", seed)
        assert "Generating net" in run("cmake", "--build", "build", cwd=root)
        expected = tiny_model.expected(np.zeros(tiny_model.SHAPE), seed)[0, 0]
        assert float(run(root / "build/app")) == pytest.approx(expected, abs=1e-6)
    assert "Generating" not in run("cmake", "--build", "build", cwd=root)


@pytest.mark.parametrize(
    ("folder", "stand_ins"),
    [
        (
            "other",
            """set(ESP_PLATFORM 1)
            macro(idf_component_register)
                cmake_parse_arguments(arg "" "" "SRCS;INCLUDE_DIRS" ${ARGN})
                set(COMPONENT_LIB library)
                add_library(library ${arg_SRCS})
                target_include_directories(library PUBLIC ${arg_INCLUDE_DIRS})
            endmacro()""",
        ),
        (
            "table/zephyr",
            """set(CONFIG_OPQ_TABLE y)
            add_library(library)
            macro(zephyr_library_named)
            endmacro()
            macro(zephyr_include_directories)
                target_include_directories(library PUBLIC ${ARGN})
            endmacro()
            macro(zephyr_library_sources)
                target_sources(library PRIVATE ${ARGN})
            endmacro()
            macro(zephyr_library_sources_ifdef option)
                zephyr_library_sources(${ARGN})
            endmacro()
            macro(zephyr_library_compile_options)
                target_compile_options(library PRIVATE ${ARGN})
            endmacro()""",
        ),
    ],
    ids=["esp-idf", "zephyr"],
)
def test_a_frameworks_cmake_file_builds_against_stand_ins_for_its_functions(
    project, need_tool, folder, stand_ins
):
    lists = f"""cmake_minimum_required(VERSION 3.16)
        project(firmware C)
        {stand_ins}
        add_subdirectory({folder})
        add_executable(app {Path(folder).parts[0]}/example/main.c)
        target_link_libraries(app PRIVATE library)"""
    write_files(project, {"CMakeLists.txt": lists})
    run(need_tool("cmake"), "-B", "build", cwd=project)
    run("cmake", "--build", "build", cwd=project)
    assert run(project / "build/app")


def test_arduinos_builder_builds_the_sketch_and_it_runs(tiny, tmp_path, need_board, need_tool):
    """With a minimal Arduino platform for QEMU, whose Serial passes on what it is given."""
    board, library = need_board("cortex-m4f"), tmp_path / "libraries/tiny"
    model = opq_embed.compile(tiny / "tiny.onnx", library, layout="arduino", check=False)
    assert not (library / "example").exists()  # it would hide `examples` from arduino-cli
    run(need_tool("make"), "-C", library / "extras/example")
    gcc = " ".join(cross_compiler(board).command)
    compiling = '-O2 -fno-exceptions -c {includes} "{source_file}" -o "{object_file}"'
    script = linker_script(machines()[board.machine], tmp_path)
    image = tmp_path / "sketch.elf"
    platform = f"""name=QEMU
version=1.0.0
recipe.c.o.pattern={gcc} {compiling}
recipe.cpp.o.pattern={gcc} {compiling}
recipe.preproc.macros={gcc} -x c++ -E -CC {{includes}} "{{source_file}}" -o "{{preprocessed_file_path}}"
recipe.ar.pattern=ar rcs "{{archive_file_path}}" "{{object_file}}"
recipe.c.combine.pattern={gcc} -nostartfiles -T{script} {{object_files}} "{{archive_file_path}}" -o "{image}"
"""
    core = """#include "opq_board.h"
        static struct {
            void begin(int) {}
            void println(const char *text) { opq_board_write(text, __builtin_strlen(text)); }
            void println(float value, int) { opq_board_write(&value, 4); }
        } Serial;
        static inline void delay(int) {}"""
    files = {
        "platform.txt": platform,
        "boards.txt": "m4.name=M4\nm4.build.core=qemu\nm4.build.board=QEMU\n",
        "cores/qemu/Arduino.h": core,
        "cores/qemu/main.cpp": "void setup(); void loop(); int main() { setup(); loop(); return 0; }",
    }
    files |= {f"cores/qemu/{name}": (SUPPORT / name).read_text() for name in ("qemu.c", "opq_board.h")}
    write_files(tmp_path / "hardware/test/qemu", files)
    (tmp_path / "build").mkdir()
    builder = [
        need_tool("arduino-builder"),
        "-hardware",
        "hardware",
        "-hardware",
        "/usr/share/arduino-builder",
    ]
    builder += ["-tools", "/usr/bin", "-libraries", "libraries", "-fqbn", "test:qemu:m4"]
    run(
        *builder,
        "-build-path",
        tmp_path / "build",
        library / "examples/tiny_example/tiny_example.ino",
        cwd=tmp_path,
    )
    expected = model.run([np.zeros(tiny_model.SHAPE)])[0]
    assert Qemu(board).run(image) == b"self-test passed" + expected.tobytes()
