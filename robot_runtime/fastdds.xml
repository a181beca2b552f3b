<?xml version="1.0" encoding="UTF-8"?>
<!-- Fast DDS for a rig on one host: UDP on loopback, and nothing else. -->
<profiles xmlns="http://www.eprosima.com">
  <transport_descriptors>
    <!-- No shared memory: it stalls topics for up to a third of a second during discovery,
         and a killed node leaves its segments behind. -->
    <transport_descriptor>
      <transport_id>loopback</transport_id>
      <type>UDPv4</type>
      <interfaceWhiteList><address>127.0.0.1</address></interfaceWhiteList>
      <maxInitialPeersRange>64</maxInitialPeersRange>
      <receiveBufferSize>4194304</receiveBufferSize>
    </transport_descriptor>
  </transport_descriptors>

  <participant profile_name="evorl" is_default_profile="true">
    <rtps>
      <userTransports><transport_id>loopback</transport_id></userTransports>
      <useBuiltinTransports>false</useBuiltinTransports>
      <builtin>
        <!-- An empty unicast locator turns multicast off. -->
        <metatrafficUnicastLocatorList><locator/></metatrafficUnicastLocatorList>
        <initialPeersList>
          <locator><udpv4><address>127.0.0.1</address></udpv4></locator>
        </initialPeersList>
        <discovery_config>
          <leaseAnnouncement><sec>1</sec><nanosec>0</nanosec></leaseAnnouncement>
        </discovery_config>
      </builtin>
      <!-- ROS does not use these type descriptions, and a dozen nodes flood each other with them. -->
      <propertiesPolicy>
        <properties>
          <property><name>fastdds.type_propagation</name><value>disabled</value></property>
        </properties>
      </propertiesPolicy>
    </rtps>
  </participant>
</profiles>
