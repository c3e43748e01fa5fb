# add_layer(FOLDER [USES folder...] [EXCLUDE file...]) makes a static library of one source folder:
# daemon_store of daemon/store.
#
# The project's root is on no include path. Each layer gets a folder with a link to its own sources,
# and passes that on to those that use it. So an #include from a layer that is not among USES, or
# below one of those, does not compile. A layer can use only those that were added before it, so a
# cycle cannot be written.
function(add_layer folder)
  cmake_parse_arguments(PARSE_ARGV 1 layer "" "" "USES;EXCLUDE")
  cmake_path(GET folder PARENT_PATH parent)
  file(GLOB sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/${folder}/*.cc)
  foreach(file IN LISTS layer_EXCLUDE)
    list(REMOVE_ITEM sources ${PROJECT_SOURCE_DIR}/${folder}/${file})
  endforeach()
  string(REPLACE / _ target ${folder})
  add_library(${target} STATIC ${sources})

  set(view ${PROJECT_BINARY_DIR}/layers/${target})
  file(MAKE_DIRECTORY ${view}/${parent})
  file(CREATE_LINK ${PROJECT_SOURCE_DIR}/${folder} ${view}/${folder} SYMBOLIC)
  target_include_directories(${target} PUBLIC $<BUILD_INTERFACE:${view}>)

  foreach(used IN LISTS layer_USES)
    string(REPLACE / _ used_target ${used})
    if(NOT TARGET ${used_target})
      message(FATAL_ERROR "${folder} cannot use ${used}, which is not below it")
    endif()
    target_link_libraries(${target} PUBLIC ${used_target})
  endforeach()
endfunction()
