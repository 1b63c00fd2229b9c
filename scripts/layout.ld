/* The kernel maps code in runs of 64 KiB, so one function in use makes its neighbours resident too.
   This moves what a plugin seldom runs out of the way. The first match wins, and a stale name costs only memory. */
SECTIONS {
  .text.plugin : { *(.text.*augment_* .text.*raw_vec*) }
  .text.commands : {
    *(.text.*gpuslot*3cli* .text.*gpuslot..cli* .text.*admission* .text.*webhook*)
    *(.text.*clap_complete* .text.*schemars* .text.*regex* .text.*aho_corasick* .text.*json_patch* .text.*jsonptr*)
    *(.text.*x509* .text.*rcgen* .text.*asn1* .text.*der_parser* .text.*jsonpath* .text.*pest*)
  }
  .text.backtrace : { *(.text.*gimli* .text.*addr2line* .text.*demangle* .text.*miniz*) }
  .text.yaml : { *(.text.*saphyr* .text.*granit* .text.*annotate_snippets* .text.*serde_path_to_error*) }
  .text.cluster : {
    *(.text.*k8s_openapi*)
    *(.text.*kube_* .text.*rustls* .text.*webpki* .text.*4ring* .text.ring_core* .text.*hyper_util*client*)
    *(.text.*serde*de..* .text.*serde*2de* .text.*filter_map..FilterMap*Stream*)
    *(.text.*gpuslot*cluster* .text.*prometheus*)
  }
  .text.sorting : { *(.text.*slice*sort*quicksort* .text.*slice*sort*drift* .text.*slice*sort*shared*) }
} INSERT AFTER .text;
