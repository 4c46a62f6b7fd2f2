project('bregcore', 'c', meson_version: '>=1.3', default_options: ['buildtype=release'])

py = import('python').find_installation(pure: false)

subdir('bregcore/_kernels')

install_subdir('bregcore', install_dir: py.get_install_dir(), install_tag: 'python-runtime',
               exclude_directories: ['_kernels'])
