# An app adds this folder with add_subdirectory, and links to ${name}.
# The Android NDK needs no more.
cmake_minimum_required(VERSION 3.10)
project(${name} C)
<% dollar = "$" %>
add_library(${name} STATIC ${name}.c)
set_target_properties(${name} PROPERTIES C_STANDARD 99 POSITION_INDEPENDENT_CODE ON)
target_include_directories(${name} PUBLIC ${dollar}{CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(${name} PUBLIC ${dollar}{CMAKE_DL_LIBS})
% if needs_math:
if(UNIX)
    target_link_libraries(${name} PUBLIC m)
endif()
% endif

if(CMAKE_SOURCE_DIR STREQUAL CMAKE_CURRENT_SOURCE_DIR)
    add_executable(run run.c)
    target_link_libraries(run ${name})
    # The expression keeps Visual Studio from putting the program in a sub-folder, away from
    # its weights.
    set_target_properties(run PROPERTIES
        C_STANDARD 99 RUNTIME_OUTPUT_DIRECTORY $<1:${dollar}{CMAKE_BINARY_DIR}>)
    configure_file(${name}.weights ${name}.weights COPYONLY)
endif()
