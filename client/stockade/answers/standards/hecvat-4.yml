# Who answers each question of HECVAT 4.1.4. Model-labelled; not endorsed by its publisher.
framework: HECVAT
version: 4.1.4
questions:
  GNRL-01: {wording: "821e6cfacd82978d", by: company}
  GNRL-02: {wording: "079638f8efb4f454", by: company}
  GNRL-03: {wording: "2dd32d7e65412b0f", by: company}
  GNRL-04: {wording: "ec3a7439ecaa8ef1", by: company}
  GNRL-05: {wording: "b5db65f12188fbd2", by: company}
  GNRL-06: {wording: "41a0de9f574949d7", by: company}
  GNRL-07: {wording: "7fbd7646c7960cda", by: company}
  GNRL-08: {wording: "c8896a773e21c5dd", by: company}
  GNRL-09: {wording: "9427ed30eca9c190", by: company}
  COMP-01: {wording: "c5278985bcfda3a8", by: company}
  COMP-02: {wording: "fec2ed2d1eb24c99", by: company}
  COMP-03: {wording: "8af829baaebe2d31", by: company}
  COMP-04: {wording: "45debcde3baa9402", by: company}
  COMP-05: {wording: "0e645386dafd6417", by: company}
  REQU-01: {wording: "0ebfaf08c6a6d1dd", by: company}
  REQU-02: {wording: "cf54d0886c42f90d", by: platform, answer: interfaces, short: "Yes"}
  REQU-03: {wording: "5734f87646d928be", by: company}
  REQU-04: {wording: "7359475570ccd691", by: both, answer: no-models, short: "No"}
  REQU-05: {wording: "ba6422a7b52256e6", by: company}
  REQU-06: {wording: "efa500a194548b25", by: company}
  REQU-07: {wording: "2ac45dc1ab50beb1", by: company}
  REQU-08: {wording: "eb654fc4622fceed", by: platform, answer: customer-content, short: "Yes"}
  DOCU-01: {wording: "a6b9861498bd1372", by: company}
  DOCU-02: {wording: "82f4464d37d3c1ee", by: company}
  DOCU-03: {wording: "ba09817dc0dc3388", by: company}
  DOCU-04: {wording: "3723fab9a43a55d2", by: company}
  DOCU-05: {wording: "42a18f23d3c90bb1", by: platform, answer: architecture-diagram, short: "Yes"}
  DOCU-06: {wording: "93d488edc05cdb72", by: company}
  DOCU-07: {wording: "9fc66da62388cb7e", by: company}
  THRD-01: {wording: "5caf4596f099e813", by: company}
  THRD-02: {wording: "7896330a03314e56", by: company}
  THRD-03: {wording: "2fcaa7ca6f0a5962", by: company}
  THRD-04: {wording: "a56aeb92323b4100", by: company}
  THRD-05: {wording: "a2ac86a83f3cfd69", by: company}
  CHNG-01: {wording: "6676354ca1c9c0b7", by: company}
  CHNG-02: {wording: "cd70de853b39f10a", by: platform, answer: upgrades, short: "Yes"}
  CHNG-03: {wording: "1fd128e450ecde44", by: platform, answer: baselines, short: "Yes"}
  CHNG-04: {wording: "5a0f29ff320e0631", by: platform, answer: change-control, short: "Yes"}
  CHNG-05: {wording: "65885c1b9d1cac2c", by: both, answer: change-control, short: "Yes"}
  CHNG-06: {wording: "31f4247209a8f74c", by: company}
  CHNG-07: {wording: "68adc0e5f1439ce0", by: both, answer: image-patching, short: "Yes"}
  CHNG-08: {wording: "e28f26a8af1a8b9e", by: company}
  CHNG-09: {wording: "03c8fae09d01c50d", by: company}
  CHNG-10: {wording: "22dfd592f3994844", by: company}
  CHNG-11: {wording: "16303b1559079db4", by: company}
  CHNG-12: {wording: "5fe7fc8499343615", by: company}
  CHNG-13: {wording: "732fa813ed3dfbe3", by: platform, answer: upgrades, short: "Yes"}
  CHNG-14: {wording: "d83f35ee09b9a03f", by: company}
  CHNG-15: {wording: "dd93da11c6ea262f", by: platform, answer: emergency-changes, short: "Yes"}
  CHNG-16: {wording: "75cbd91c9c19cef5", by: company}
  PPPR-01: {wording: "8907a91d99484d6b", by: both, answer: image-patching, short: "Yes"}
  PPPR-02: {wording: "1da95264ef6a4d9d", by: company}
  PPPR-03: {wording: "0bb9a16d58106633", by: company}
  PPPR-04: {wording: "e92c16cf4648446d", by: platform, answer: standard-algorithms, short: "Yes"}
  PPPR-05: {wording: "f783cdd522cfcd12", by: company}
  PPPR-06: {wording: "3b3c2c15e3aa5c5e", by: company}
  PPPR-07: {wording: "d32a782a0c6b24a1", by: company}
  PPPR-08: {wording: "a6bdb93ddd39e789", by: company}
  PPPR-09: {wording: "7f5dab485e9f318a", by: company}
  PPPR-10: {wording: "a6cbe4669b9d4966", by: company}
  PPPR-11: {wording: "2c1ec423bdf1be5d", by: company}
  PPPR-12: {wording: "20e394df7649b2bb", by: company}
  PPPR-13: {wording: "ae6e720a5f4da013", by: company}
  PPPR-14: {wording: "21cd10c032b5306f", by: company}
  PPPR-15: {wording: "64811225246a603d", by: company}
  AAAI-01: {wording: "cf0e7bd870a9e1a4", by: platform, answer: federation, short: "Yes"}
  AAAI-02: {wording: "0f6aad2f64821ac8", by: platform, answer: local-authentication, short: "Yes"}
  AAAI-03: {wording: "4a89589c6301f490", by: platform, answer: password-rules, short: "No"}
  AAAI-04: {wording: "13c7f30ece1a9735", by: platform, answer: password-rules, short: "No"}
  AAAI-05: {wording: "f37a56e7cf5865c4", by: platform, answer: password-rules, short: "No"}
  AAAI-06: {wording: "a94be52d97b98ce4", by: company}
  AAAI-07: {wording: "6319768426e4a76e", by: platform, answer: hard-coded-credentials, short: "No"}
  AAAI-08: {wording: "0c1ee6e142dba14f", by: both, answer: credential-storage, short: "No"}
  AAAI-09: {wording: "ac21dab100312e57", by: platform, answer: sign-out-records, short: "Yes"}
  AAAI-10: {wording: "7d5638731d648b1b", by: platform, answer: security-logging}
  AAAI-11: {wording: "9ad84f72ee50ee6d", by: platform, answer: log-protection, short: "Yes"}
  AAAI-12: {wording: "987dadf7448a9b37", by: platform, answer: directories, short: "No"}
  AAAI-13: {wording: "32180746a74d850d", by: platform, answer: directories, short: "No"}
  AAAI-14: {wording: "b57648d6811e5e51", by: platform, answer: directories, short: "No"}
  AAAI-15: {wording: "c5a9d28a51a512b4", by: platform, answer: federation, short: "Yes"}
  AAAI-16: {wording: "55639fe166a6e611", by: company}
  AAAI-17: {wording: "ae1df0db72cca0f2", by: platform, answer: directories, short: "No"}
  AAAI-18: {wording: "d71edf197fe46bb8", by: platform, answer: idle-sessions, short: "No"}
  DATA-01: {wording: "127f2dbcb2b2476a", by: company}
  DATA-02: {wording: "bf60ce0462a7b6f4", by: platform, answer: encryption-in-transit, short: "Yes"}
  DATA-03:
    wording: "5fec5e1841d2a339"
    by: platform
    answer: encryption-at-rest
    short: "Yes"
    note: The service's own databases, which hold metadata and the log, rely on the encryption of their disks.
  DATA-04: {wording: "0e19f556e2982d2c", by: platform, answer: fips, short: "No"}
  DATA-05: {wording: "aa31c6beee71990b", by: company}
  DATA-06: {wording: "826484e44e87107f", by: company}
  DATA-07: {wording: "981e0d31fc353f77", by: company}
  DATA-08: {wording: "033e436513c7725f", by: company}
  DATA-09: {wording: "61ef8f92d127f043", by: both, answer: deletion, short: "Yes"}
  DATA-10: {wording: "eb6e247bd6374fbb", by: platform, answer: data-export, short: "Yes"}
  DATA-11: {wording: "b11b9dfd32a42d18", by: both, answer: restore-tests, short: "No"}
  DATA-12: {wording: "fec69e437ec4c9b6", by: company}
  DATA-13: {wording: "ea083171946096e1", by: company}
  DATA-14: {wording: "d82cd06dc6648737", by: platform, answer: backup-encryption, short: "Yes"}
  DATA-15: {wording: "c4143fb804711137", by: company}
  DATA-16: {wording: "74c2d59afe48dbcf", by: company}
  DATA-17: {wording: "2269445b483f3ae2", by: platform, answer: staff-access, short: "Yes"}
  DATA-18: {wording: "207a4af87caaffdc", by: company}
  DATA-19: {wording: "40751caa2a5384f9", by: platform, answer: single-tenancy, short: "No"}
  DATA-20: {wording: "2aa845566e4fb6b3", by: company}
  DATA-21: {wording: "67f711c1d8c7c846", by: company}
  DATA-22: {wording: "af12b930d92b45f0", by: both, answer: backup-encryption, short: "Yes"}
  DATA-23: {wording: "416103299852be27", by: both, answer: key-management, short: "Yes"}
  APPL-01: {wording: "2a7ec4ed4900e042", by: platform, answer: access-levels, short: "Yes"}
  APPL-02: {wording: "3d2dc0486367fc12", by: company}
  APPL-03: {wording: "bed6b5129e732fed", by: both, answer: image-scanning, short: "Yes"}
  APPL-04: {wording: "4c88849f3948d3f3", by: platform, answer: location-and-biometrics, short: "No"}
  APPL-05: {wording: "ddeffd78fcbf87a4", by: platform, answer: access-levels, short: "Yes"}
  APPL-06: {wording: "37324776e23138b2", by: company}
  APPL-07: {wording: "02e854b700d26632", by: company}
  APPL-08: {wording: "50a7cfe1fda0e82f", by: both, answer: access-levels, short: "Yes"}
  APPL-09: {wording: "447833d518d2171a", by: platform, answer: input-validation, short: "Yes"}
  APPL-10: {wording: "6210e9c93194c36b", by: both, answer: image-scanning, short: "Yes"}
  APPL-11: {wording: "9627d6bac6fb7229", by: company}
  APPL-12: {wording: "03c221e273e2f339", by: company}
  APPL-13: {wording: "89108943cc38b719", by: platform, answer: mobile-app, short: "NA"}
  APPL-14: {wording: "9e6c3e182ae605af", by: platform, answer: break-glass, short: "Yes"}
  DCTR-01: {wording: "411a5314404a7156", by: company}
  DCTR-02: {wording: "47fa89d261054114", by: company}
  DCTR-03: {wording: "96d03651a6955f58", by: both, answer: regions, short: "Yes"}
  DCTR-04: {wording: "7f2677c2473defcc", by: company}
  DCTR-05: {wording: "a5e25849e0b1e93c", by: company}
  DCTR-06: {wording: "b385bfa32bc33f1c", by: company}
  DCTR-07: {wording: "afee30ba2c2fd130", by: company}
  DCTR-08: {wording: "e1209ff3d44905d2", by: company}
  DCTR-09: {wording: "e3a048a447256c09", by: company}
  DCTR-10: {wording: "afa72ba26ed11522", by: company}
  DCTR-11: {wording: "9b66d7fb83062651", by: company}
  DCTR-12: {wording: "fed1e0297191dde0", by: company}
  DCTR-13: {wording: "b1e7cbad267c9232", by: company}
  DCTR-14: {wording: "dd26b7cf826592f9", by: both, answer: second-factor, short: "Yes"}
  DCTR-15: {wording: "1d692351a3cfcaa4", by: company}
  DCTR-16: {wording: "451d517a2ecda6c8", by: company}
  FIDP-01: {wording: "9470d0bebf58ed28", by: platform, answer: firewall, short: "Yes"}
  FIDP-02: {wording: "e4162158530a94c2", by: both, answer: network-restrictions, short: "Yes"}
  FIDP-03: {wording: "515b23c2c1735a9c", by: company}
  FIDP-04: {wording: "7e75b0cc2c386779", by: company}
  FIDP-05: {wording: "2c62632a91b1c01c", by: both, answer: network-monitoring, short: "Yes"}
  FIDP-06: {wording: "733a31743f938f2e", by: company}
  FIDP-07: {wording: "93a5f670b0696d5b", by: company}
  FIDP-08: {wording: "99f0162f7d373026", by: company}
  FIDP-09: {wording: "a54c310c06c7c0ac", by: company}
  FIDP-10: {wording: "ee2e838299858460", by: company}
  FIDP-11: {wording: "a7aea2c38d5dcacb", by: company}
  HFIH-01: {wording: "d8b93ed65d1ccaf6", by: company}
  HFIH-02: {wording: "39ff28d39a406903", by: company}
  HFIH-03: {wording: "73616c4b72d3171b", by: company}
  HFIH-04: {wording: "289114f6f57f75fa", by: company}
  VULN-01: {wording: "9de8c943d03feeb1", by: company}
  VULN-02: {wording: "6da3810e72025acf", by: both, answer: vulnerability-priorities, short: "Yes"}
  VULN-03: {wording: "501f812169aab746", by: company}
  VULN-04: {wording: "8bf543ca90750e60", by: company}
  VULN-05: {wording: "608ca3d60dd397a0", by: company}
  VULN-06: {wording: "4996afa667d0a48f", by: company}
  ITAC-01: {wording: "7a990e46a59a9c86", by: company}
  ITAC-02: {wording: "6d66cd0c6592a641", by: company}
  ITAC-03: {wording: "9931e2423ad2769f", by: company}
  ITAC-04: {wording: "e9f92edf4055c16d", by: company}
  ITAC-05: {wording: "5b95cc933e6de7e0", by: company}
  ITAC-06: {wording: "3104c2374519c6ac", by: company}
  ITAC-07: {wording: "475fa2fe24656792", by: company}
  ITAC-08: {wording: "4fd2da133a8dce72", by: company}
  ITAC-09: {wording: "abd0d02012e06476", by: company}
  ITAC-10: {wording: "7c734adb80f6cf4f", by: company}
  ITAC-11: {wording: "ab762049d8fb6635", by: company}
  ITAC-12: {wording: "8a2a395cba52e382", by: company}
  ITAC-13: {wording: "aa6072602635db4f", by: company}
  ITAC-14: {wording: "aae9c6a94998fac7", by: company}
  ITAC-15: {wording: "b8e73198f57bd037", by: company}
  ITAC-16: {wording: "b340c399d52fd8c6", by: company}
  ITAC-17: {wording: "1a16662e41ab86d6", by: company}
  ITAC-18: {wording: "ce4b3eb2c675cba3", by: company}
  CONS-01: {wording: "12b176b5621b3825", by: company}
  CONS-02: {wording: "2a9383e2a7b00d98", by: company}
  CONS-03: {wording: "50066b0739b23efe", by: company}
  CONS-04: {wording: "9b94808064e0fe58", by: company}
  CONS-05: {wording: "714c6c1c3677fb64", by: company}
  CONS-06: {wording: "527d6c1247899fb3", by: company}
  CONS-07: {wording: "6ce28e4c85ca4d71", by: company}
  CONS-08: {wording: "42fbb77b4e19459b", by: company}
  CONS-09: {wording: "f02b7e0376866324", by: company}
  HIPA-01: {wording: "6116f5008f9913d2", by: company}
  HIPA-02: {wording: "52f9f639ce13f392", by: company}
  HIPA-03: {wording: "5053a2d25e8746e4", by: company}
  HIPA-04: {wording: "e527eb8940c27d9a", by: company}
  HIPA-05: {wording: "2e07ebe9979c255b", by: company}
  HIPA-06: {wording: "3ff9d438ff01bca1", by: company}
  HIPA-07: {wording: "d7b69dcfa2baf823", by: company}
  HIPA-08: {wording: "1d214b15e787afc6", by: company}
  HIPA-09: {wording: "b9c514129966b479", by: company}
  HIPA-10: {wording: "faa2d460dea06303", by: platform, answer: password-rules, short: "No"}
  HIPA-11: {wording: "ff69c2ff01210d4b", by: platform, answer: password-rules, short: "No"}
  HIPA-12: {wording: "591ea1753b999ff5", by: platform, answer: lockout, short: "No"}
  HIPA-13: {wording: "eb800c3d2253230e", by: platform, answer: idle-sessions, short: "No"}
  HIPA-14: {wording: "a4be3f0b48c7bb2f", by: platform, answer: visible-passwords, short: "Yes"}
  HIPA-15: {wording: "84e0e97b0cea6b4e", by: company}
  HIPA-16: {wording: "b809ff69a29e156e", by: platform, answer: access-levels, short: "Yes"}
  HIPA-17: {wording: "216751512c4b4442", by: platform, answer: privilege-limits, short: "No"}
  HIPA-18: {wording: "0c895e231c008197", by: both, answer: access-levels, short: "Yes"}
  HIPA-19: {wording: "7e0341e34318ce87", by: platform, answer: groups, short: "No"}
  HIPA-20: {wording: "63a6514de40003ab", by: both, answer: break-glass, short: "Yes"}
  HIPA-21: {wording: "9eeeac1275563719", by: platform, answer: audit-records, short: "Yes"}
  HIPA-22: {wording: "672964fae35048c4", by: platform, answer: access-provisioning, short: "Yes"}
  HIPA-23: {wording: "e2c17f732e5f3949", by: both, answer: log-protection}
  HIPA-24: {wording: "e4a59533c1ce97d9", by: platform, answer: log-archive, short: "Yes"}
  HIPA-25: {wording: "3deb4beeae582a75", by: platform, answer: log-export, short: "Yes"}
  HIPA-26: {wording: "da252956746a2fd9", by: company}
  HIPA-27: {wording: "3abcf2464c909538", by: company}
  HIPA-28: {wording: "8d8c9c323c6466ea", by: company}
  HIPA-29: {wording: "3562e2884f5e0d55", by: company}
  PCID-01: {wording: "3ff46791a837dc85", by: company}
  PCID-02: {wording: "30c568a4cfe4533b", by: company}
  PCID-03: {wording: "a95effc7c3c02ad8", by: company}
  PCID-04: {wording: "3d532f2c393503f8", by: company}
  PCID-05: {wording: "645c67276999c7df", by: company}
  PCID-06: {wording: "350593a5db83e624", by: company}
  PCID-07: {wording: "54b922ff004a2ab1", by: company}
  PCID-08: {wording: "e5903a6a82ef127d", by: company}
  PCID-09: {wording: "53f9bcfda284a450", by: company}
  PCID-10: {wording: "e8f09896177eeb74", by: company}
  PCID-11: {wording: "c7eb0fd0f3e600e0", by: company}
  PCID-12: {wording: "776d053d96dc5372", by: company}
  OPEM-01: {wording: "065453bdd018fcd6", by: both, answer: access-levels, short: "Yes"}
  OPEM-02: {wording: "f948e59aaa5b10f2", by: company}
  OPEM-03: {wording: "5996a5f9fa72eb3d", by: platform, answer: architecture-diagram, short: "Yes"}
  OPEM-04: {wording: "9b3b51d1121be863", by: company}
  OPEM-05: {wording: "2ea10951c5ca14a1", by: both, answer: break-glass, short: "Yes"}
  OPEM-06: {wording: "8ddf15de8cf3a9b1", by: company}
  OPEM-07: {wording: "8bf86127058ee053", by: platform, answer: status-monitoring, short: "Yes"}
  OPEM-08: {wording: "1567de1a12024d14", by: platform, answer: security-events}
  OPEM-09: {wording: "247c81b9acb87222", by: company}
  OPEM-10: {wording: "84b18975774108e6", by: company}
  AIQU-01: {wording: "2c375a8ebd16084a", by: both, answer: no-models, short: "No"}
  AIQU-02: {wording: "4d1409e94fe167d9", by: both, answer: no-models, short: "No"}
  AIGN-01: {wording: "430da67b59bddb5b", by: company}
  AIGN-02: {wording: "b1496c296c4d907d", by: company}
  AIGN-03: {wording: "2dfe24545ca9ff9f", by: company}
  AIGN-04: {wording: "16764a0587759e9b", by: company}
  AIGN-05: {wording: "451b6057ccd23dd3", by: company}
  AIPL-01: {wording: "854ec14ad8d8e61f", by: company}
  AIPL-02: {wording: "984561a3cd7d5982", by: company}
  AIPL-03: {wording: "4b231c185f0f4d07", by: company}
  AIPL-04: {wording: "721b60d97cd1648c", by: company}
  AIPL-05: {wording: "e1e23a59542a30e1", by: company}
  AISC-01: {wording: "68d3da358eb86b61", by: company}
  AISC-02: {wording: "9c78d4b22b7290d4", by: platform, answer: no-models, short: "No"}
  AISC-03: {wording: "f5e33202ad92eb7c", by: company}
  AISC-04: {wording: "d3f4320fc8214515", by: company}
  AISC-05: {wording: "0b068083722cea58", by: company}
  AIML-01: {wording: "dcbf34915924c49f", by: company}
  AIML-02: {wording: "e26193ee8d73e496", by: company}
  AIML-03: {wording: "e821782900181add", by: company}
  AIML-04: {wording: "d6cbd32cad561a2a", by: company}
  AIML-05: {wording: "44977a515b236939", by: company}
  AIML-06: {wording: "a2ad2e94d955edfa", by: company}
  AIML-07: {wording: "f0383b6e668e368b", by: company}
  AIML-08: {wording: "579f37fb62cb687a", by: company}
  AILM-01: {wording: "a38bcfee6f4aa950", by: company}
  AILM-02: {wording: "53263fa3f1e263a2", by: company}
  AILM-03: {wording: "404e2069025212ab", by: company}
  AILM-04: {wording: "badf7c9e46e5fd0d", by: company}
  AILM-05: {wording: "670934e9c00e5a5f", by: company}
  AILM-06: {wording: "93c43322c7799f70", by: company}
  PRGN-01: {wording: "c28879cb7d678149", by: company}
  PRGN-02: {wording: "943cd82b0d5dc29e", by: company}
  PRGN-03: {wording: "7682281383e95190", by: company}
  PRGN-04: {wording: "f63dc6f4bb8dacfc", by: platform, answer: customer-content, short: "Yes"}
  PRGN-05: {wording: "8cddecb048b3fc3d", by: company}
  PCOM-01: {wording: "759032d0e43efec5", by: company}
  PCOM-02: {wording: "c0f59b071c55b0e5", by: company}
  PCOM-03: {wording: "0e09ffe03cd06ff8", by: company}
  PCOM-04: {wording: "4f395c0da91ba8e6", by: company}
  PDOC-01: {wording: "943a073ad3db69b0", by: company}
  PDOC-02: {wording: "b895cf3822ff95ec", by: company}
  PDOC-03: {wording: "1e7dd9ec26e9b84e", by: company}
  PTHP-01: {wording: "8b3ad00824c06573", by: company}
  PTHP-02: {wording: "36584e808dde0ebc", by: company}
  PCHG-01: {wording: "08b6287b90fa35c0", by: company}
  PCHG-02: {wording: "cd3e033a00e91e3f", by: company}
  PDAT-01: {wording: "dfa822c055c972c8", by: company}
  PDAT-02: {wording: "2fb80c76255a3133", by: platform, answer: location-and-biometrics, short: "No"}
  PDAT-03: {wording: "064bcebf232fb10a", by: company}
  PDAT-04: {wording: "74a427bb03460d26", by: company}
  PDAT-05: {wording: "d7ff1d8a331aab24", by: platform, answer: source-addresses, short: "Yes"}
  PDAT-06: {wording: "7406c146309c99fb", by: both, answer: source-addresses, short: "Yes"}
  PDAT-07: {wording: "20f73a28f016513c", by: platform, answer: staff-access, short: "Yes"}
  PDAT-08: {wording: "794147a469e5bea8", by: company}
  PRPO-01: {wording: "677338ef137c7211", by: company}
  PRPO-02: {wording: "8b819631fccf96a2", by: company}
  PRPO-03: {wording: "a6cbe4669b9d4966", by: company}
  PRPO-04: {wording: "2f9b00b7942e95a9", by: company}
  PRPO-05: {wording: "db49008990aa1a1f", by: company}
  PRPO-06: {wording: "22cb737e71cc1b87", by: company}
  PRPO-07: {wording: "0ede288da3fcc035", by: company}
  PRPO-08: {wording: "c91ef8b0ed0c0627", by: company}
  PRPO-09: {wording: "623aa43eddbd7387", by: company}
  PRPO-10: {wording: "cf62c1347086385c", by: company}
  PRPO-11: {wording: "c83c922875441479", by: company}
  PRPO-12: {wording: "8653c13ad91aa549", by: company}
  PRPO-13: {wording: "e27cf49fb56299c6", by: company}
  INTL-01: {wording: "d0a21e5cba864a08", by: company}
  INTL-02: {wording: "1a30610c1932ac48", by: company}
  INTL-03: {wording: "595934600b6b8967", by: company}
  INTL-04: {wording: "f3372aa6374f58a2", by: company}
  INTL-05: {wording: "195df0a931c85951", by: company}
  DRPV-01: {wording: "85fd457b55da8071", by: company}
  DRPV-02: {wording: "6a51d2edc61e483f", by: company}
  DRPV-03: {wording: "8593987bcd307643", by: company}
  DRPV-04: {wording: "e3bd711704c5ff69", by: company}
  DRPV-05: {wording: "ebc1563b3a3eb917", by: company}
  DRPV-06: {wording: "d50726341049a4f9", by: both, answer: deletion, short: "Yes"}
  DRPV-07: {wording: "017cb3ca95652065", by: company}
  DRPV-08: {wording: "b28cb39844bb11b8", by: company}
  DRPV-09: {wording: "4c1f19ed3606af82", by: both, answer: data-lifecycle, short: "Yes"}
  DRPV-10: {wording: "963df932328edf87", by: company}
  DRPV-11: {wording: "da37962e2cfbbb6c", by: company}
  DRPV-12: {wording: "e137392f149283d1", by: company}
  DRPV-13: {wording: "8d2bdf0db06e51ef", by: company}
  DRPV-14: {wording: "7a882ca7e4f794e6", by: company}
  DRPV-15: {wording: "e1154866caf6ef6e", by: company}
  DPAI-01: {wording: "26baf89abf3d4f36", by: platform, answer: no-models, short: "No"}
  DPAI-02: {wording: "6cd7df53ca323bbc", by: platform, answer: no-models, short: "No"}
  DPAI-03: {wording: "e3e3505271539071", by: company}
  DPAI-04: {wording: "3284eb90312ea517", by: company}
  DPAI-05: {wording: "2e72106001c42123", by: company}
  DPAI-06: {wording: "bb598786cee5c867", by: company}
  DPAI-07: {wording: "afbde2123c32d76f", by: company}
  DPAI-08: {wording: "87cfcdcf8f197719", by: company}
  AILM-07: {wording: "032f8a3714bc6df4", by: company}  # Listed in the workbook, and asked on no tab.
