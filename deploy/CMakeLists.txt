# What is installed beside the executable, and the Debian package of it all.

install(DIRECTORY systemd/ DESTINATION lib/systemd/system)
install(DIRECTORY config DESTINATION ${CMAKE_INSTALL_DATADIR}/plimsoll)
install(DIRECTORY monitoring DESTINATION ${CMAKE_INSTALL_DATADIR}/plimsoll OPTIONAL)
set(doc_dir ${CMAKE_INSTALL_DATADIR}/doc/plimsoll)
install(DIRECTORY ${PROJECT_SOURCE_DIR}/docs DESTINATION ${doc_dir})
install(FILES ../CHANGELOG.md ../CONTRIBUTING.md ../LICENSE ../README.md DESTINATION ${doc_dir})
install(FILES ${XGRAMMAR_NOTICE} DESTINATION ${doc_dir}/licenses)

# Installs what `plimsoll reference FORMAT` prints.
function(install_reference format destination name)
  set(output ${CMAKE_CURRENT_BINARY_DIR}/${format}/${name})
  file(MAKE_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/${format})
  install(CODE "execute_process(COMMAND [[$<TARGET_FILE:plimsoll>]] reference ${format}
                                OUTPUT_FILE [[${output}]] COMMAND_ERROR_IS_FATAL ANY)")
  install(FILES ${output} DESTINATION ${destination})
endfunction()
install_reference(man ${CMAKE_INSTALL_MANDIR}/man1 plimsoll.1)
install_reference(bash ${CMAKE_INSTALL_DATADIR}/bash-completion/completions plimsoll)
install_reference(zsh ${CMAKE_INSTALL_DATADIR}/zsh/vendor-completions _plimsoll)
install_reference(fish ${CMAKE_INSTALL_DATADIR}/fish/vendor_completions.d plimsoll.fish)

# In the package alone: `cmake --install` never writes outside its prefix.
install(DIRECTORY config/ DESTINATION /etc/plimsoll COMPONENT debian EXCLUDE_FROM_ALL)
install(FILES debian/copyright DESTINATION ${doc_dir} COMPONENT debian EXCLUDE_FROM_ALL)

# Every flavour has one name, so that changing to another is an upgrade and keeps /etc/plimsoll.
set(CPACK_PACKAGE_NAME plimsoll)
set(CPACK_DEBIAN_PACKAGE_RELEASE cpu)
set(CPACK_DEBIAN_PACKAGE_DEPENDS "ca-certificates, passwd")

get_property(cuda_version GLOBAL PROPERTY PLIMSOLL_CUDA_VERSION)
if(cuda_version MATCHES "^([0-9]+)\\.([0-9]+)")
  set(CPACK_DEBIAN_PACKAGE_RELEASE cuda${CMAKE_MATCH_1})
  # Without a provider for the adapter, NCCL takes TCP in place of InfiniBand or RoCE.
  set(CPACK_DEBIAN_PACKAGE_RECOMMENDS ibverbs-providers)
  get_property(nccl_version GLOBAL PROPERTY PLIMSOLL_NCCL_PACKAGE_VERSION)
  # NVIDIA's packages. NCCL's version is exact, because a higher one may be a build for a newer CUDA.
  # The driver is not named: it comes in too many forms.
  if(NOT PLIMSOLL_BUNDLE_CUDA)
    string(APPEND CPACK_DEBIAN_PACKAGE_DEPENDS
      ", libcublas-${CMAKE_MATCH_1}-${CMAKE_MATCH_2}, libnccl2 (= ${nccl_version})")
  endif()
endif()

# The commit's time comes first, so that apt takes a later commit for a later version.
execute_process(
  COMMAND ${CMAKE_COMMAND} -E env TZ=UTC git -C ${PROJECT_SOURCE_DIR} log -1 --abbrev=10
          --no-show-signature --date=format-local:%Y%m%d%H%M%S --format=+%cd.%h
  OUTPUT_VARIABLE commit OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
set(CPACK_DEBIAN_PACKAGE_VERSION ${PROJECT_VERSION}${commit})

set(CPACK_GENERATOR DEB)
set(CPACK_PACKAGE_CONTACT "The Plimsoll Authors" CACHE STRING "The package's Maintainer field")
set(CPACK_PACKAGE_DESCRIPTION_SUMMARY "language model server for many GPUs and hosts")
set(CPACK_PACKAGE_DESCRIPTION
"Plimsoll says what fits before it loads anything, splits a model over the
GPUs, CPUs and hosts at hand, and serves it over gRPC and the OpenAI API.")
set(CPACK_STRIP_FILES ON)
set(CPACK_INSTALL_DEFAULT_DIRECTORY_PERMISSIONS
  OWNER_READ OWNER_WRITE OWNER_EXECUTE GROUP_READ GROUP_EXECUTE WORLD_READ WORLD_EXECUTE)
set(CPACK_DEB_COMPONENT_INSTALL ON)
set(CPACK_COMPONENTS_ALL Unspecified debian)  # Not the client's static libraries.
set(CPACK_COMPONENTS_GROUPING ALL_COMPONENTS_IN_ONE)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION net)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_COMPRESSION_TYPE zstd)
set(CPACK_DEBIAN_PACKAGE_CONTROL_EXTRA conffiles postinst postrm prerm)
list(TRANSFORM CPACK_DEBIAN_PACKAGE_CONTROL_EXTRA PREPEND ${CMAKE_CURRENT_SOURCE_DIR}/debian/)
set(CPACK_DEBIAN_PACKAGE_CONTROL_STRICT_PERMISSION ON)
include(CPack)
