# Who answers each question of CAIQ 4.0.3. Model-labelled; not endorsed by its publisher.
framework: CAIQ
version: 4.0.3
questions:
  A&A-01.1: {wording: "4d63d78a593bef54", by: company}
  A&A-01.2: {wording: "4cb7a6b1116aa320", by: company}
  A&A-02.1: {wording: "8710eeed6cf16e39", by: company}
  A&A-03.1: {wording: "027ff6aed75d87e8", by: company}
  A&A-04.1: {wording: "566a509432fc9cd4", by: company}
  A&A-05.1: {wording: "e413cf847763466e", by: company}
  A&A-06.1: {wording: "d009a4a38bef5009", by: company}
  A&A-06.2: {wording: "b92ae44d7c74e424", by: company}
  AIS-01.1: {wording: "df63a98ceaf9763a", by: company}
  AIS-01.2: {wording: "a02b5d53d2cf2da9", by: company}
  AIS-02.1: {wording: "cceffe4d354bf70b", by: both, answer: baselines, short: "Yes"}
  AIS-03.1: {wording: "dea79d9976c68061", by: both, answer: status-monitoring, short: "Yes"}
  AIS-04.1: {wording: "ee8322e56cc07e3d", by: both, answer: change-control, short: "Yes"}
  AIS-05.1: {wording: "197e8bc1bc9a758d", by: both, answer: change-control, short: "Yes"}
  AIS-05.2:
    wording: "388e64aa5e0da16b"
    by: platform
    answer: change-control
    short: "Yes"
    checks: ["tests-required"]
    note: The deployed branch requires automated tests to pass before a change is merged.
  AIS-06.1: {wording: "c799b345a5dbdb9a", by: platform, answer: change-control, short: "Yes"}
  AIS-06.2: {wording: "6b65a974d7cdc363", by: company}
  AIS-07.1: {wording: "d8c14122cf058542", by: both, answer: vulnerability-priorities, short: "Yes"}
  AIS-07.2: {wording: "1752f503f492d4a1", by: both, answer: image-patching, short: "Yes"}
  BCR-01.1: {wording: "9f4ba800c2fe03a2", by: company}
  BCR-01.2: {wording: "e2538ddd15fa2f73", by: company}
  BCR-02.1: {wording: "65133ab34f62feea", by: company}
  BCR-03.1: {wording: "39dfbb95a3d75f81", by: company}
  BCR-04.1: {wording: "786a7e39423b8fd9", by: company}
  BCR-05.1: {wording: "b87766eb43a909d1", by: company}
  BCR-05.2: {wording: "92f11c27260e8d3c", by: company}
  BCR-05.3: {wording: "2270041f11cf7446", by: company}
  BCR-06.1: {wording: "58e616dfbe3a7678", by: both, answer: restore-tests, short: "Yes"}
  BCR-07.1: {wording: "1d208cdac6b4c19b", by: company}
  BCR-08.1: {wording: "326709b0b3b04515", by: both, answer: restore-tests, short: "Yes"}
  BCR-08.2: {wording: "ff1fede950790ad3", by: both, answer: backup-encryption, short: "Yes"}
  BCR-08.3: {wording: "8772a570ae343569", by: platform, answer: restore-tests, short: "Yes"}
  BCR-09.1: {wording: "fd0672e33f1d93a9", by: company}
  BCR-09.2: {wording: "53016339574df518", by: company}
  BCR-10.1: {wording: "19cd2a00fb30e298", by: company}
  BCR-10.2: {wording: "5e05a958bb0821b1", by: company}
  BCR-11.1: {wording: "0c0f651f7901e58c", by: company}
  CCC-01.1: {wording: "7bff28ae99293587", by: company}
  CCC-01.2: {wording: "e2538ddd15fa2f73", by: company}
  CCC-02.1:
    wording: "8aefb046f9a42a14"
    by: platform
    answer: change-control
    short: "Yes"
    checks: ["tests-required"]
    note: The deployed branch requires automated tests to pass.
  CCC-03.1: {wording: "c87e1163a8397475", by: both, answer: change-control, short: "Yes"}
  CCC-04.1: {wording: "ca4d3314aee36e92", by: platform, answer: baselines, short: "Yes"}
  CCC-05.1: {wording: "a3a1555b7b876d00", by: company}
  CCC-06.1: {wording: "70c8cdecb6fd6917", by: platform, answer: baselines, short: "Yes"}
  CCC-07.1:
    wording: "d3c9c7f928e4bcf8"
    by: platform
    answer: alerts
    short: "Yes"
    checks: ["passes:approved-images"]
    note: A host refuses an image that differs from its signed digest, and a changed firewall is repaired.
  CCC-08.1: {wording: "2ac741de7419b492", by: platform, answer: emergency-changes, short: "Yes"}
  CCC-08.2: {wording: "51bc3e33736f57dc", by: both, answer: emergency-changes, short: "Yes"}
  CCC-09.1: {wording: "fede60ee52d44c6c", by: platform, answer: rollback, short: "Yes"}
  CEK-01.1: {wording: "207095f57cbea82f", by: company}
  CEK-01.2: {wording: "a9f13f947ba070c8", by: company}
  CEK-02.1:
    wording: "4f2849170eb70bc4"
    by: platform
    answer: key-management
    short: "Yes"
    note: Only an operator can rotate the root key, and only an organisation's administrator its key.
  CEK-03.1: {wording: "f92f6157c762beae", by: platform, answer: fips, short: "No"}
  CEK-04.1: {wording: "1d8f130d4fb53c6c", by: platform, answer: standard-algorithms, short: "Yes"}
  CEK-05.1: {wording: "06a4cf474197f056", by: both, answer: change-control, short: "Yes"}
  CEK-06.1: {wording: "399b0c519a31c52d", by: company}
  CEK-07.1: {wording: "3395a63f0025abf7", by: company}
  CEK-08.1: {wording: "7ded80dc569d9698", by: platform, answer: customer-managed-keys, short: "Yes"}
  CEK-09.1: {wording: "f7c182cb9ce81cf8", by: company}
  CEK-09.2: {wording: "e5beeb9decb6270d", by: both, answer: key-events, short: "Yes"}
  CEK-10.1: {wording: "d9722166c061adcd", by: platform, answer: key-generation, short: "Yes"}
  CEK-11.1: {wording: "4b0536aabc0556f8", by: platform, answer: key-separation, short: "Yes"}
  CEK-12.1: {wording: "77d09660f27e5532", by: platform, answer: key-states, short: "No"}
  CEK-13.1: {wording: "0cdaa26e7ba0d21f", by: both, answer: key-management, short: "Yes"}
  CEK-14.1: {wording: "ecfa266c2904f7eb", by: both, answer: deletion, short: "Yes"}
  CEK-15.1: {wording: "2fe72edffa7aed67", by: platform, answer: key-states, short: "No"}
  CEK-16.1: {wording: "ad792aef7e34e565", by: platform, answer: key-states, short: "No"}
  CEK-17.1: {wording: "38d4b08bf2c1a08d", by: platform, answer: key-states, short: "No"}
  CEK-18.1: {wording: "d8208beb22a22b8a", by: platform, answer: key-states, short: "No"}
  CEK-19.1: {wording: "1130c25b22feb7c6", by: platform, answer: key-states, short: "No"}
  CEK-20.1: {wording: "6574a7898b978633", by: company}
  CEK-21.1: {wording: "b67b59a94b1457be", by: both, answer: key-events, short: "Yes"}
  DCS-01.1: {wording: "fe3969fa363ca4ae", by: company}
  DCS-01.2: {wording: "831346b3b9bfeaed", by: company}
  DCS-01.3: {wording: "51fc8f8897b93c33", by: company}
  DCS-02.1: {wording: "75d9410a03c8e6f4", by: company}
  DCS-02.2: {wording: "c800197099186e43", by: company}
  DCS-02.3: {wording: "8f0abf678c4896ba", by: company}
  DCS-03.1: {wording: "b4a325f4bf2d343c", by: company}
  DCS-03.2: {wording: "02a1be83e887edad", by: company}
  DCS-04.1: {wording: "1fde54f0ba9d1850", by: company}
  DCS-04.2: {wording: "6712908467223e78", by: company}
  DCS-05.1: {wording: "c3ac241a7574d154", by: company}
  DCS-06.1: {wording: "02cdae912ea81db9", by: both, answer: asset-inventory, short: "Yes"}
  DCS-07.1: {wording: "cb4e6c2eecd87e5c", by: company}
  DCS-07.2: {wording: "961e67db7ad81101", by: company}
  DCS-08.1: {wording: "4e219ce42c7e5d27", by: platform, answer: service-identities, short: "Yes"}
  DCS-09.1: {wording: "d10b2ed604f7bfd6", by: company}
  DCS-09.2: {wording: "9ba4c16af2961a4c", by: company}
  DCS-10.1: {wording: "3affe7ffcbdc1e37", by: company}
  DCS-11.1: {wording: "617c2e19188c9393", by: company}
  DCS-12.1: {wording: "43a127d38ef5dc4a", by: company}
  DCS-13.1: {wording: "4d38ec543e21a8fb", by: company}
  DCS-14.1: {wording: "0fc7ecc305755e6b", by: company}
  DCS-15.1: {wording: "e6951eed9b03f6e7", by: company}
  DSP-01.1: {wording: "43a9b466091fc809", by: company}
  DSP-01.2: {wording: "b4cc00d5c2784c93", by: company}
  DSP-02.1: {wording: "e1c7fdfbca37bc95", by: both, answer: deletion, short: "Yes"}
  DSP-03.1:
    wording: "1f45bc5518ea88f3"
    by: platform
    answer: asset-inventory
    short: "Yes"
    checks: ["sealed-storage"]
    note: All customer content is treated as sensitive, and is inventoried by owner and store, not by what it says.
  DSP-04.1: {wording: "d6c45ce94c531926", by: company}
  DSP-05.1: {wording: "77acf70a5ff2a510", by: platform, answer: architecture-diagram, short: "Yes"}
  DSP-05.2: {wording: "395b258e61160d68", by: company}
  DSP-06.1: {wording: "69e5ccd617e87ec7", by: company}
  DSP-06.2: {wording: "0f676dcbad2f632e", by: company}
  DSP-07.1: {wording: "bf49df4f9004a444", by: both, answer: data-lifecycle, short: "Yes"}
  DSP-08.1: {wording: "284d1a833b9ccc1a", by: company}
  DSP-08.2: {wording: "6f7172941fc128f6", by: company}
  DSP-09.1: {wording: "fbae07afcb4c263b", by: company}
  DSP-10.1: {wording: "cb359102c4e4aa1f", by: both, answer: encryption-in-transit, short: "Yes"}
  DSP-11.1: {wording: "84407674ad60405d", by: both, answer: data-export, short: "Yes"}
  DSP-12.1: {wording: "fe248845c1225348", by: company}
  DSP-13.1: {wording: "53c92322056c77b3", by: company}
  DSP-14.1: {wording: "18e81ea17b0b99e6", by: company}
  DSP-15.1: {wording: "a685d47ec31fdf48", by: company}
  DSP-16.1: {wording: "b13a6a274c3a14c6", by: both, answer: deletion, short: "Yes"}
  DSP-17.1: {wording: "b07e0e499d9949af", by: platform, answer: data-lifecycle, short: "Yes"}
  DSP-18.1: {wording: "8f6fd8674155ff0d", by: company}
  DSP-18.2: {wording: "42b69674ddaff021", by: company}
  DSP-19.1: {wording: "17508f3691166f26", by: both, answer: regions, short: "Yes"}
  GRC-01.1: {wording: "5844ab6ea162521b", by: company}
  GRC-01.2: {wording: "e2538ddd15fa2f73", by: company}
  GRC-02.1: {wording: "1907a8e97919d0bd", by: company}
  GRC-03.1: {wording: "1a95beac327c5c20", by: company}
  GRC-04.1: {wording: "b172148ad0bf628d", by: company}
  GRC-05.1: {wording: "a42f0772a94db022", by: company}
  GRC-06.1: {wording: "9d92ce29b558a20b", by: company}
  GRC-07.1: {wording: "21a7312311a892fb", by: company}
  GRC-08.1: {wording: "bf3f496265117d76", by: company}
  HRS-01.1: {wording: "494536d366f18e4a", by: company}
  HRS-01.2: {wording: "406a647db00dc2ae", by: company}
  HRS-01.3: {wording: "a34572c45bea6a6d", by: company}
  HRS-02.1: {wording: "a6d4b96848a3e6b5", by: company}
  HRS-02.2: {wording: "7f97777418c4be27", by: company}
  HRS-03.1: {wording: "c1da71104ace9bc2", by: company}
  HRS-03.2: {wording: "007eb616b776ded7", by: company}
  HRS-04.1: {wording: "30ac20290e74c0a5", by: company}
  HRS-04.2: {wording: "7339abd263a4b9d4", by: company}
  HRS-05.1: {wording: "3d4b77651afdc0f6", by: company}
  HRS-06.1: {wording: "80b944568318633d", by: company}
  HRS-07.1: {wording: "b0c33f0c18d9f0ff", by: company}
  HRS-08.1: {wording: "d558e6974cfea7b3", by: company}
  HRS-09.1: {wording: "98eea347a9433241", by: company}
  HRS-10.1: {wording: "8ccbe16aa74a6b67", by: company}
  HRS-11.1: {wording: "037169638216d0f8", by: company}
  HRS-11.2: {wording: "ec3fc9cb2be43e50", by: company}
  HRS-12.1: {wording: "7e36c76d49c0aa1d", by: company}
  HRS-12.2: {wording: "27931de51f422472", by: company}
  HRS-13.1: {wording: "ff945352a5b3f21e", by: company}
  IAM-01.1: {wording: "e0a325229128e04f", by: company}
  IAM-01.2: {wording: "3a6b2ac814d601dc", by: company}
  IAM-02.1: {wording: "c7fc8e12795a945f", by: company}
  IAM-02.2: {wording: "a011ad0e97aa74f8", by: company}
  IAM-03.1: {wording: "dfa3487b6ee90487", by: both, answer: access-provisioning, short: "Yes"}
  IAM-04.1: {wording: "e65245b22ee29886", by: platform, answer: access-levels, short: "Yes"}
  IAM-05.1: {wording: "f0372a614c9ecb5f", by: platform, answer: access-levels, short: "Yes"}
  IAM-06.1: {wording: "4934d57b287546a7", by: platform, answer: access-provisioning, short: "Yes"}
  IAM-07.1: {wording: "7f19b6b8913a2584", by: both, answer: leavers, short: "Yes"}
  IAM-08.1: {wording: "5e25fe3bd9182518", by: both, answer: access-levels, short: "Yes"}
  IAM-09.1: {wording: "4797f02d8e4fd427", by: platform, answer: privilege-limits, short: "No"}
  IAM-10.1: {wording: "9ae6fd8486a41861", by: platform, answer: privilege-limits, short: "No"}
  IAM-10.2: {wording: "ae25a82566c6efc2", by: platform, answer: privilege-limits, short: "No"}
  IAM-11.1: {wording: "348022c2c04d2ae0", by: platform, answer: customer-approval, short: "No"}
  IAM-12.1: {wording: "cdf23917da3b839f", by: platform, answer: immutable-archive, short: "Yes"}
  IAM-12.2: {wording: "c3f7495f8c28a6de", by: platform, answer: log-safeguard-changes, short: "No"}
  IAM-13.1: {wording: "f09dacfd5c27d650", by: platform, answer: unique-identities, short: "Yes"}
  IAM-14.1: {wording: "6502724eb2493767", by: platform, answer: second-factor, short: "Yes"}
  IAM-14.2: {wording: "f7ab100c543e0e79", by: platform, answer: service-identities, short: "Yes"}
  IAM-15.1: {wording: "f75795704b70511c", by: platform, answer: credential-storage, short: "Yes"}
  IAM-16.1:
    wording: "2ac0e3ceae46d08a"
    by: platform
    answer: access-levels
    short: "Yes"
    note: A control holds each use of a sandbox against the recorded keys.
  IPY-01.1: {wording: "3b37439ff8d6d640", by: company}
  IPY-01.2: {wording: "792e61e6ec45433e", by: company}
  IPY-01.3: {wording: "2762050c8029a263", by: company}
  IPY-01.4: {wording: "0ae2dec69446120e", by: company}
  IPY-01.5: {wording: "7f29cdc2fff9abe9", by: company}
  IPY-02.1: {wording: "bca4f01a17e6a9fa", by: platform, answer: data-export, short: "Yes"}
  IPY-03.1: {wording: "964a1c015e15c107", by: platform, answer: secure-protocols, short: "Yes"}
  IPY-04.1: {wording: "4364f398eb285ff2", by: both, answer: data-export, short: "Yes"}
  IVS-01.1: {wording: "f69a0391b6aa7970", by: company}
  IVS-01.2: {wording: "52b1faee35ea9883", by: company}
  IVS-02.1: {wording: "ca25236db92b9ff2", by: both, answer: quotas, short: "Yes"}
  IVS-03.1: {wording: "0369c9619d929644", by: platform, answer: network-monitoring, short: "Yes"}
  IVS-03.2:
    wording: "4702e49f99c1c89c"
    by: platform
    answer: encryption-in-transit
    short: "Yes"
    note: Between machines, the service's components use mutual TLS.
  IVS-03.3: {wording: "5992fc1c158c489f", by: platform, answer: network-restrictions, short: "Yes"}
  IVS-03.4: {wording: "fdc72484e58ae2bd", by: company}
  IVS-03.5: {wording: "750f5dedc92ca35a", by: both, answer: network-restrictions, short: "Yes"}
  IVS-04.1: {wording: "f2b5820f0041fa7a", by: both, answer: hardening, short: "Yes"}
  IVS-05.1: {wording: "bd934a9a0dec9651", by: company}
  IVS-06.1: {wording: "1c2cbac5c7be4cfb", by: platform, answer: tenant-separation, short: "Yes"}
  IVS-07.1: {wording: "2a22de695dd07bd4", by: platform, answer: secure-protocols, short: "Yes"}
  IVS-08.1: {wording: "69e7100f21d59108", by: company}
  IVS-09.1: {wording: "df3ea25d5888cea5", by: both, answer: firewall, short: "Yes"}
  LOG-01.1: {wording: "3dca0a55fdec3404", by: company}
  LOG-01.2: {wording: "12eea844803fc668", by: company}
  LOG-02.1: {wording: "04628fd4c2ecb157", by: platform, answer: log-protection, short: "Yes"}
  LOG-03.1: {wording: "d0bef73f44a18fdf", by: platform, answer: security-events, short: "Yes"}
  LOG-03.2: {wording: "55094c9d11619f94", by: platform, answer: alerts, short: "Yes"}
  LOG-04.1: {wording: "6d961d3eee471f40", by: platform, answer: log-access, short: "Yes"}
  LOG-05.1: {wording: "f88afa4166e51d2b", by: both, answer: security-events, short: "Yes"}
  LOG-05.2: {wording: "6693dde7d1048f09", by: both, answer: alerts, short: "Yes"}
  LOG-06.1:
    wording: "905a8ea48802832d"
    by: platform
    answer: time-synchronisation
    short: "Yes"
    note: The records show this for the hosts that run sandboxes.
  LOG-07.1: {wording: "ac50f63c544b9d4a", by: platform, answer: audit-records, short: "Yes"}
  LOG-07.2: {wording: "01ab81fd81acd034", by: company}
  LOG-08.1: {wording: "2df7060ae6c19901", by: platform, answer: audit-records, short: "Yes"}
  LOG-09.1: {wording: "701a3bde41dfa110", by: platform, answer: log-protection, short: "Yes"}
  LOG-10.1: {wording: "8df260181b0610fa", by: platform, answer: key-events, short: "Yes"}
  LOG-11.1: {wording: "bc56aa61dd02fb95", by: platform, answer: key-events, short: "Yes"}
  LOG-12.1: {wording: "b39679c44ec12952", by: company}
  LOG-13.1:
    wording: "731bb5c992da014b"
    by: platform
    answer: alerts
    short: "Yes"
    note: A gap in any service's records fails a control.
  LOG-13.2: {wording: "cffe19fee38e04ad", by: both, answer: alerts, short: "Yes"}
  SEF-01.1: {wording: "3da44252f3456585", by: company}
  SEF-01.2: {wording: "0bf184fb1f9f4b96", by: company}
  SEF-02.1: {wording: "b5fbdc0bb4ed82a4", by: company}
  SEF-02.2: {wording: "7bd0f4534c8f9bdc", by: company}
  SEF-03.1: {wording: "917eb18fc314c00d", by: company}
  SEF-04.1: {wording: "aaaded5188189262", by: company}
  SEF-05.1: {wording: "be09bc06e183929b", by: company}
  SEF-06.1: {wording: "21f67aa21e40f007", by: company}
  SEF-07.1: {wording: "b89f47004546b256", by: company}
  SEF-07.2: {wording: "36a0c990b4d2d375", by: company}
  SEF-08.1: {wording: "a6516d5f28eb1491", by: company}
  STA-01.1: {wording: "0db2693771df9908", by: company}
  STA-01.2: {wording: "7d2b32e36679e0d4", by: company}
  STA-02.1: {wording: "46d2b3cadc07cbc0", by: company}
  STA-03.1: {wording: "d1753961f36cfb48", by: company}
  STA-04.1: {wording: "36c7335beadf4a47", by: company}
  STA-05.1: {wording: "da3b54a4caf09af1", by: company}
  STA-06.1: {wording: "dd09743e4ab81320", by: company}
  STA-07.1: {wording: "cecef0894c790802", by: company}
  STA-08.1: {wording: "79da0345b02a3958", by: company}
  STA-09.1: {wording: "e968c1106c70729d", by: company}
  STA-10.1: {wording: "5c36dc1a3af71325", by: company}
  STA-11.1: {wording: "b609e38e67652ccc", by: company}
  STA-12.1: {wording: "6c6eaa226259b807", by: company}
  STA-13.1: {wording: "9ee35dbe20c720ea", by: company}
  STA-14.1: {wording: "57d2ddd201e4f023", by: company}
  TVM-01.1: {wording: "fa5ab76f7ce0648a", by: company}
  TVM-01.2: {wording: "3b771893a952b695", by: company}
  TVM-02.1: {wording: "fe306e6d08aeb468", by: company}
  TVM-02.2: {wording: "76a6b03efa44a043", by: company}
  TVM-03.1: {wording: "ac74d684006691ed", by: platform, answer: image-patching, short: "Yes"}
  TVM-04.1: {wording: "f38cbee2cca60754", by: both, answer: image-scanning, short: "Yes"}
  TVM-05.1: {wording: "cffd8faafb3b180f", by: both, answer: image-patching, short: "Yes"}
  TVM-06.1: {wording: "d2b5f4b97f40f7e1", by: company}
  TVM-07.1: {wording: "724f0758a527a57b", by: both, answer: image-scanning, short: "Yes"}
  TVM-08.1: {wording: "620d6a50ed0ce483", by: platform, answer: vulnerability-priorities, short: "Yes"}
  TVM-09.1: {wording: "ea887fdd9e3a1a81", by: both, answer: vulnerability-priorities, short: "Yes"}
  TVM-10.1:
    wording: "fa796594b5881741"
    by: platform
    answer: vulnerability-priorities
    short: "Yes"
    note: A pack is filed each month by default.
  UEM-01.1: {wording: "94594992703a6995", by: company}
  UEM-01.2: {wording: "0365da36ed537da9", by: company}
  UEM-02.1: {wording: "6920d6b992b176af", by: company}
  UEM-03.1: {wording: "b3159118a6837def", by: company}
  UEM-04.1: {wording: "00bb02d8114eb42d", by: company}
  UEM-05.1: {wording: "e4fc1e37d15bcc61", by: company}
  UEM-06.1: {wording: "8ee4f0da1fe0ea92", by: company}
  UEM-07.1: {wording: "e85b23f9d81b9691", by: company}
  UEM-08.1: {wording: "0057c6e71dadd47d", by: company}
  UEM-09.1: {wording: "aa4eff414f0e6e1b", by: company}
  UEM-10.1: {wording: "e43c3c647ae7bda5", by: company}
  UEM-11.1: {wording: "c422884ea7cc35bf", by: company}
  UEM-12.1: {wording: "9f1c6a901277f7b1", by: company}
  UEM-13.1: {wording: "ca8542f87c47e7bb", by: company}
  UEM-14.1: {wording: "af813763f36828c2", by: company}
