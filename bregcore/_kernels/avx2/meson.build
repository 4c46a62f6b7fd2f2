# Meson wants targets of one name in separate folders, so each instruction set has this file.
foreach name, source : translated
  if name != 'cpu'
    py.extension_module(name, source, dependencies: common, c_args: flags[isa], limited_api: '3.11',
                        install: true, subdir: 'bregcore/_kernels' / isa)
  endif
endforeach
