# opq_embed_add_library(<name> SOURCE <file> [CALIBRATION <file or folder>] [BOARD <name or file>]
#                       [OPTIONS <more for opq-embed compile>...] [DEPENDS <more files>...])
#
# Adds the static library <name>, whose C is generated again whenever one of those files changes.
# OPQ_EMBED_EXECUTABLE names the program, which is otherwise looked for on PATH.
include_guard(GLOBAL)
find_program(OPQ_EMBED_EXECUTABLE opq-embed)

function(opq_embed_add_library name)
    cmake_parse_arguments(PARSE_ARGV 1 arg "" "SOURCE;CALIBRATION;BOARD" "OPTIONS;DEPENDS")
    if(NOT arg_SOURCE OR arg_UNPARSED_ARGUMENTS OR arg_KEYWORDS_MISSING_VALUES)
        message(FATAL_ERROR "Usage: opq_embed_add_library(<name> SOURCE <file> [CALIBRATION <file>] "
                            "[BOARD <board>] [OPTIONS ...] [DEPENDS ...])")
    endif()
    if(NOT OPQ_EMBED_EXECUTABLE)
        message(FATAL_ERROR "opq-embed is not on PATH: set OPQ_EMBED_EXECUTABLE")
    endif()

    get_filename_component(source "${arg_SOURCE}" ABSOLUTE)
    set(inputs "${source}" ${arg_DEPENDS})
    set(options ${arg_OPTIONS})
    if(arg_CALIBRATION)
        get_filename_component(calibration "${arg_CALIBRATION}" ABSOLUTE)
        list(APPEND inputs "${calibration}")
        if(IS_DIRECTORY "${calibration}")
            file(GLOB_RECURSE samples CONFIGURE_DEPENDS "${calibration}/*")
            list(APPEND inputs ${samples})
        endif()
        list(APPEND options --calibration "${calibration}")
    endif()
    if(arg_BOARD MATCHES "[./]")
        get_filename_component(arg_BOARD "${arg_BOARD}" ABSOLUTE)
        list(APPEND inputs "${arg_BOARD}")
    endif()
    if(arg_BOARD)
        list(APPEND options --board "${arg_BOARD}")
    endif()

    # Makefile generators do not notice a changed command or a deleted sample, so both are also in a file.
    set(folder "${CMAKE_CURRENT_BINARY_DIR}/opq-embed/${name}")
    file(GENERATE OUTPUT "${folder}.options" CONTENT "${inputs};${options}\n")

    set(sources "${folder}/${name}.c" "${folder}/${name}_self_test.c")
    set(headers "${folder}/${name}.h" "${folder}/${name}_self_test.h")
    string(TOLOWER "${source}" lowered)
    if(lowered MATCHES "\\.(onnx|tflite)$")
        list(APPEND sources "${folder}/${name}_timing.c")
        list(APPEND headers "${folder}/${name}_timing.h")
    endif()
    add_custom_command(
        OUTPUT ${sources} ${headers}
        COMMAND "${OPQ_EMBED_EXECUTABLE}" compile "${source}" -o "${folder}" --name "${name}" ${options}
        DEPENDS ${inputs} "${folder}.options" "${OPQ_EMBED_EXECUTABLE}"
        COMMENT "Generating ${name} with opq-embed"
        VERBATIM)
    add_library(${name} STATIC ${sources})
    target_include_directories(${name} PUBLIC "${folder}")
    target_compile_features(${name} PUBLIC c_std_99)
    if(CMAKE_C_COMPILER_ID MATCHES "GNU|Clang")
        target_compile_options(${name} PRIVATE -O2 -ffunction-sections -fdata-sections)
    endif()
endfunction()
