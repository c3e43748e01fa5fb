set(out ${CMAKE_CURRENT_BINARY_DIR})
add_custom_command(
  OUTPUT opkiln.pb.cc opkiln.pb.h opkiln.grpc.pb.cc opkiln.grpc.pb.h
  COMMAND protobuf::protoc -I${CMAKE_CURRENT_SOURCE_DIR} --cpp_out=${out} --grpc_out=${out}
          --plugin=protoc-gen-grpc=${GRPC_CPP_PLUGIN} opkiln.proto
  DEPENDS opkiln.proto)
add_custom_command(
  OUTPUT records.pb.cc records.pb.h
  COMMAND protobuf::protoc -I${CMAKE_CURRENT_SOURCE_DIR} --cpp_out=${out} records.proto
  DEPENDS records.proto)
add_custom_target(opkiln_generated DEPENDS opkiln.pb.h records.pb.h)

# The headers alone. Each program chooses how it links libprotobuf.
add_library(opkiln_proto_headers INTERFACE)
target_include_directories(opkiln_proto_headers SYSTEM INTERFACE ${out}
                           $<TARGET_PROPERTY:protobuf::libprotobuf,INTERFACE_INCLUDE_DIRECTORIES>)
add_dependencies(opkiln_proto_headers opkiln_generated)

add_library(opkiln_proto STATIC opkiln.pb.cc records.pb.cc)
target_link_libraries(opkiln_proto PUBLIC opkiln_proto_headers)

add_library(opkiln_grpc STATIC opkiln.grpc.pb.cc)
target_link_libraries(opkiln_grpc PUBLIC opkiln_proto PkgConfig::grpcpp)
