# Every .pyx here is translated to C once and compiled once per instruction set, into a folder of
# that name. __init__.py puts the right folder on the package's path.

cython = find_program('cython')
numpy_include = run_command(py, '-c', 'import numpy; print(numpy.get_include())',
                            check: true).stdout().strip()
listing = 'import pathlib, sys; print(*sorted(p.stem for p in pathlib.Path(sys.argv[1]).glob("*.pyx")))'
names = run_command(py, '-c', listing, meson.current_source_dir(), check: true).stdout().split()

directives = ','.join('boundscheck=' + get_option('bounds_checks').to_string('True', 'False'),
                      'wraparound=False', 'cdivision=True', 'binding=False',
                      'auto_pickle=False', 'language_level=3')
translated = {}
foreach name : names
  translated += {name: custom_target(
    input: name + '.pyx', output: name + '.c', depfile: name + '.c.dep',
    command: [cython, '--depfile', '-X', directives, '-I', meson.project_source_root(),
              '@INPUT@', '-o', '@OUTPUT@'])}
endforeach

cc = meson.get_compiler('c')
gnu = cc.get_argument_syntax() == 'msvc' ? '/clang:' : ''
common = declare_dependency(
  dependencies: [dependency('openmp'), cc.find_library('m', required: false)],
  include_directories: '.',
  compile_args: ['-I' + numpy_include, '-DNPY_NO_DEPRECATED_API=NPY_1_7_API_VERSION',
                 gnu + '-ffp-contract=fast', gnu + '-fno-math-errno'])
flags = {
  'baseline': [],
  'avx2': [gnu + '-march=x86-64-v3'],
  'avx512': [gnu + '-march=x86-64-v4', gnu + '-mprefer-vector-width=512'],
}

py.install_sources('__init__.py', subdir: 'bregcore/_kernels')
py.extension_module('cpu', translated['cpu'], dependencies: common, limited_api: '3.11',
                    install: true, subdir: 'bregcore/_kernels')
foreach isa : host_machine.cpu_family() == 'x86_64' ? get_option('instruction_sets') : ['baseline']
  subdir(isa)
endforeach
