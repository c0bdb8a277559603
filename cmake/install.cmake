# Two components: "program" and "library".
include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

if(SEMEL_GATEWAY)
  install(TARGETS semel COMPONENT program)
  install(FILES packaging/completion.bash RENAME semel
    DESTINATION ${CMAKE_INSTALL_DATADIR}/bash-completion/completions COMPONENT program)
endif()

set_target_properties(semel_counters PROPERTIES EXPORT_NAME limiter)
foreach(folder base rules counters redis ledger sqlite postgres io http relay)
  if(TARGET semel_${folder})
    install(TARGETS semel_${folder} EXPORT semel COMPONENT library INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
  endif()
endforeach()
install(DIRECTORY include/semel TYPE INCLUDE COMPONENT library)

set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/semel)
install(EXPORT semel FILE semel-targets.cmake NAMESPACE semel:: DESTINATION ${package_folder} COMPONENT library)
write_basic_package_version_file(semel-config-version.cmake COMPATIBILITY SameMajorVersion)
install(FILES cmake/semel-config.cmake ${PROJECT_BINARY_DIR}/semel-config-version.cmake
  DESTINATION ${package_folder} COMPONENT library)
