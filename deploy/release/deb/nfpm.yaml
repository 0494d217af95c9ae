# deploy/release/pack sets the variables.
name: carrel
arch: ${ARCH}
version: ${DEB_VERSION}
version_schema: none
section: devel
priority: optional
maintainer: ${MAINTAINER}
homepage: https://github.com/carrel-dev/carrel
description: |-
  browser IDE whose terminals run in hardened containers
  Carrel is a self-hosted IDE in which a person and a coding agent share a
  sandbox. The sandbox sees one project folder, reaches only the hosts that
  are allowed, and never holds a key.
depends:
  - systemd | systemd-standalone-sysusers | systemd-sysusers
recommends:
  - ca-certificates
# An engine is not recommended, since apt would then start one unasked.
suggests:
  - docker.io | docker-ce
scripts:
  postinstall: deploy/release/deb/postinst
  preremove: deploy/release/deb/prerm
  postremove: deploy/release/deb/postrm

# There is no /etc/carrel/config.yaml: it would apply to every user's "carrel up".
contents:
  - {src: "${WORK}/carrel-linux-${ARCH}", dst: /usr/bin/carrel, expand: true, file_info: {mode: 0755}}
  - {src: "${WORK}/carrel.bash", dst: /usr/share/bash-completion/completions/carrel, expand: true, file_info: &plain {mode: 0644}}
  - {src: "${WORK}/carrel.fish", dst: /usr/share/fish/vendor_completions.d/carrel.fish, expand: true, file_info: *plain}
  - {src: "${WORK}/carrel.zsh", dst: /usr/share/zsh/vendor-completions/_carrel, expand: true, file_info: *plain}
  - {src: "${WORK}/changelog.gz", dst: /usr/share/doc/carrel/changelog.gz, expand: true, file_info: *plain}
  - {src: "${WORK}/THIRD-PARTY-NOTICES", dst: /usr/share/doc/carrel/THIRD-PARTY-NOTICES, expand: true, file_info: *plain}
  - {src: docs/reference/install.md, dst: /usr/share/doc/carrel/README.md, file_info: *plain}
  - {src: LICENSE, dst: /usr/share/doc/carrel/LICENSE, file_info: *plain}
  - {src: deploy/release/deb/copyright, dst: /usr/share/doc/carrel/copyright, file_info: *plain}
  - {src: deploy/release/deb/lintian-overrides, dst: /usr/share/lintian/overrides/carrel, file_info: *plain}
  - {src: deploy/systemd/carrel.service, dst: /usr/lib/systemd/system/carrel.service, file_info: *plain}
  - {src: deploy/systemd/carrel-socket-proxy.service, dst: /usr/lib/systemd/system/carrel-socket-proxy.service, file_info: *plain}
  - {src: deploy/systemd/carrel.sysusers, dst: /usr/lib/sysusers.d/carrel.conf, file_info: *plain}
  - {src: deploy/apparmor/carrel-sandbox, dst: /etc/apparmor.d/carrel-sandbox, type: config, file_info: *plain}
